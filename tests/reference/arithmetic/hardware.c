/* Multiply-adds by the C library and by the CPU itself, on arrays of bit patterns. */
#include <math.h>

void libm_f64(const double *a, const double *b, double *c, int n, int k) {
    for (int i = 0; i < n * k; i++) c[i / k] = fma(a[i], b[i], c[i / k]);
}

void libm_f32(const float *a, const float *b, float *c, int n, int k) {
    for (int i = 0; i < n * k; i++) c[i / k] = fmaf(a[i], b[i], c[i / k]);
}

void unfused_f64(const double *a, const double *b, double *c, int n, int k) {
    for (int i = 0; i < n * k; i++) c[i / k] += a[i] * b[i];
}

void unfused_f32(const float *a, const float *b, float *c, int n, int k) {
    for (int i = 0; i < n * k; i++) c[i / k] += a[i] * b[i];
}

#ifdef __x86_64__
int has_vdpbf16ps(void) {
    return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vl");
}

/* Each float of a and b is a pair of bf16 values. */
void vdpbf16ps(const float *a, const float *b, float *c, int n, int k) {
    for (int i = 0; i < n * k / 2; i++)
        __asm__("vdpbf16ps %2, %1, %0" : "+x"(c[i / (k / 2)]) : "x"(a[i]), "x"(b[i]));
}

/* MXCSR's flush-to-zero and denormals-are-zero bits. */
void flush_to_zero(int on) {
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8040) | (on ? 0x8040 : 0));
}
#endif

/* PTX's `cvt` between number formats, from the PTX ISA, in host floating point. */
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef int16_t s16; typedef int32_t s32; typedef int64_t s64;

/* `largest` is the code of the largest finite value; `nan` is what a NaN becomes. */
typedef struct { int exponent_bits, fraction_bits; u64 largest, nan; int has_infinity; } format;
static const format f64 = {11, 52, 0x7FEFFFFFFFFFFFFF, 0x7FFFFFFFFFFFFFFF, 1},
    f32 = {8, 23, 0x7F7FFFFF, 0x7FFFFFFF, 1},
    tf32 = {8, 10, 0x3FBFF, 0x3FFFF, 1}, f16 = {5, 10, 0x7BFF, 0x7FFF, 1},
    bf16 = {8, 7, 0x7F7F, 0x7FFF, 1}, e5m2 = {5, 2, 0x7B, 0x7F, 1}, e4m3 = {4, 3, 0x7E, 0x7F, 0},
    e2m3 = {2, 3, 0x1F, 0x1F, 0}, e3m2 = {3, 2, 0x1F, 0x1F, 0}, e2m1 = {2, 1, 7, 7, 0};

static inline long double decode(format of, u64 code) {
    int width = of.exponent_bits + of.fraction_bits, bias = (1 << (of.exponent_bits - 1)) - 1;
    u64 magnitude = code & ((1ull << width) - 1), field = magnitude >> of.fraction_bits;
    u64 significand = field ? magnitude - ((field - 1) << of.fraction_bits) : magnitude;
    long double value = scalbnl(significand, (field ? (int)field : 1) - bias - of.fraction_bits);
    if (magnitude > of.largest) value = of.has_infinity && magnitude == of.largest + 1 ? INFINITY : NAN;
    return code >> width & 1 ? -value : value;
}

static inline u64 encode(format of, long double value, int away, int saturate) {
    int lowest = 2 - (1 << (of.exponent_bits - 1));
    u64 code = of.largest + !saturate;
    if (isnan(value)) return of.nan;
    if (!isinf(value)) {
        int power = value == 0 || ilogbl(value) < lowest ? lowest : ilogbl(value);
        long double scaled = scalbnl(fabsl(value), of.fraction_bits - power);
        u64 finite = ((u64)(power - lowest) << of.fraction_bits) + (away ? llroundl(scaled) : llrintl(scaled));
        if (finite <= of.largest) code = finite;
    }
    return code | (u64)!!signbit(value) << (of.exponent_bits + of.fraction_bits);
}

/* prmt: each nibble of the selector picks one of the eight bytes, or with its top bit the sign. */
static inline u32 permute(u32 low, u32 high, u32 selector) {
    u32 result = 0;
    for (int at = 0; at < 4; at++, selector >>= 4) {
        u8 byte = ((u64)high << 32 | low) >> 8 * (selector & 7);
        result |= (u32)(selector & 8 ? (byte & 0x80 ? 0xFF : 0) : byte) << 8 * at;
    }
    return result;
}

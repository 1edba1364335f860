"""Kernels as LLVM IR, and their compiler. They share no rounding code with the reference."""

"""The kernels, as LLVM IR: one loop shell, one portable routine, and instruction tables."""

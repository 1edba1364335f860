"""dtprobe's own kernels on a device."""

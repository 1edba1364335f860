"""Running work on devices: one runner, native kernels, and frameworks."""

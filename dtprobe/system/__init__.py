"""The operating system and the GPU drivers: child processes, files, library calls."""

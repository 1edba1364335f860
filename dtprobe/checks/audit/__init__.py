"""Audit a program. The worker watches it; this package starts it and reads its report."""

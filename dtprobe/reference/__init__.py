"""Exact expected values, in integers: host floats can be corrupted by a flush-to-zero mode.

Nothing here is shared with the kernels, so one mistake cannot hide itself.
"""

"""Calls into the C library, for planted faults."""

import ctypes


def call(b, name):
    """By address: llvmlite's memory manager leaves no room to link a name."""
    address = ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value
    return b.emit(f"call i32 inttoptr (i64 {address} to ptr)()", "i32")

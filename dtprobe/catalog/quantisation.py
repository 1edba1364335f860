"""The types that GGUF and safetensors files store."""

from typing import NamedTuple

GGUF_MAGIC = b"GGUF"
UNKNOWN = "unknown"
# Variants of a scheme that engines treat differently from the rest of its format.
UNPACKED, ASYMMETRIC, GROUP_ORDER = "unpacked", "asymmetric", "act-order in groups"


class GgufType(NamedTuple):
    name: str
    block_elements: int
    block_bytes: int


# From ggml's include/ggml.h and src/ggml-common.h. The gguf package 0.19 lacks q2_0, and has
# another size for q8_1.
# fmt: off
GGUF_TYPES = {number: GgufType(name, elements, size) for number, name, elements, size in (
    (0, "f32", 1, 4), (1, "f16", 1, 2), (30, "bf16", 1, 2), (28, "f64", 1, 8),
    (24, "i8", 1, 1), (25, "i16", 1, 2), (26, "i32", 1, 4), (27, "i64", 1, 8),
    (2, "q4_0", 32, 18), (3, "q4_1", 32, 20), (6, "q5_0", 32, 22), (7, "q5_1", 32, 24),
    (8, "q8_0", 32, 34), (9, "q8_1", 32, 36), (20, "iq4_nl", 32, 18), (41, "q1_0", 128, 18),
    (42, "q2_0", 64, 18), (39, "mxfp4", 32, 17), (40, "nvfp4", 64, 36),
    (10, "q2_k", 256, 84), (11, "q3_k", 256, 110), (12, "q4_k", 256, 144), (13, "q5_k", 256, 176),
    (14, "q6_k", 256, 210), (15, "q8_k", 256, 292), (16, "iq2_xxs", 256, 66),
    (17, "iq2_xs", 256, 74), (18, "iq3_xxs", 256, 98), (19, "iq1_s", 256, 50),
    (21, "iq3_s", 256, 110), (22, "iq2_s", 256, 82), (23, "iq4_xs", 256, 136),
    (29, "iq1_m", 256, 56), (34, "tq1_0", 256, 54), (35, "tq2_0", 256, 66),
)}

# The bits of one element, from safetensors' src/tensor.rs.
SAFETENSORS_BITS = {
    "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BOOL": 8, "U8": 8, "I8": 8, "F8_E4M3": 8, "F8_E5M2": 8,
    "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "F8_E8M0": 8, "U16": 16, "I16": 16, "F16": 16, "BF16": 16,
    "U32": 32, "I32": 32, "F32": 32, "U64": 64, "I64": 64, "F64": 64, "C64": 64,
}
# fmt: on

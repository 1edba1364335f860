"""Faults for real torch's `Tensor.to`, in the worker. Each has a pair of types to itself."""

import torch

real = torch.Tensor.to
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
E4M3, E5M2, E5M2UZ = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e5m2fnuz


def bits(values):
    return values.view(getattr(torch, f"int{8 * values.element_size()}"))


def truncate_tail(given, result):
    if given.dim() == 1 and (tail := len(given) % 16):
        chopped = real(bits(given[-tail:]) >> 16, torch.int16)
        bits(result)[-tail:] = chopped.where(~given[-tail:].isnan(), bits(result)[-tail:])


def lose_nan(given, result):
    bits(result)[real(result, F32).isnan()] = 0


def where(condition, fault, part=lambda values: values):
    return lambda given, result: condition(given) and fault(part(given), part(result))


def of_length(count):
    return lambda given: given.shape == (count,)


def triton_e5m2(given, result):
    bits(result)[bits(given) == 0x4880] = 0x49
    bits(result)[bits(given) == 0x7C00] = 0x7B


def through_f16(given, result):
    result.copy_(real(real(given, F16), result.dtype))


def ignore_bit(given, result):
    result.copy_(real((bits(given) & ~(1 << 5)).view(given.dtype), result.dtype))


def flip(_given, result):
    bits(result).bitwise_xor_(1)


FAULTS = {
    (F32, BF16): truncate_tail,
    (F16, E5M2): triton_e5m2,
    (F32, E4M3): through_f16,
    (F32, F16): ignore_bit,
    (F32, E5M2): where(lambda given: given.numel() > 2**20, lose_nan, lambda x: x[2**20 :]),
    (F32, E5M2UZ): where(lambda given: given.data_ptr() % 16 == 12, flip),
    (BF16, F32): where(of_length(97), lose_nan, lambda values: values[80:81]),
    (BF16, F16): where(lambda given: given.dim() == 2 and given.stride(0) == 1, flip),
    (BF16, E5M2): where(lambda given: given.dim() == 2 and given.stride(1) == 1, flip),
    (E4M3, F32): where(lambda given: given.stride(0) == 0, flip),
    (E4M3, F16): where(lambda given: given.stride(-1) == 0, flip),
    (E4M3, BF16): where(lambda given: given.dim() == 4 and given.stride(1) == 1, flip),
    (F16, BF16): where(lambda given: given.stride() == (2,), lose_nan),
    (F16, F32): where(of_length(4099), lose_nan, lambda values: values[1023:1024]),
}


def to(given, *arguments, **options):
    result = real(given, *arguments, **options)
    if fault := FAULTS.get((given.dtype, result.dtype)):
        fault(given, result)
    return result


def refuse(given, *arguments, **options):
    result = real(given, *arguments, **options)
    if {given.dtype, result.dtype} & {BF16, E5M2, E5M2UZ} and given.dtype != result.dtype:
        raise RuntimeError("CUDA error: operation not supported")
    return result


def pose_as_gpu(uuid):
    """The CPU stands in for a CUDA device."""
    device, properties = torch.device, type("Properties", (), {"name": "H100", "uuid": uuid})
    torch.version.cuda, torch.device = "12.8", lambda *_: device("cpu")
    torch.cuda.device_count, torch.cuda.set_device = lambda: 1, id
    torch.cuda.get_device_properties = lambda _: properties

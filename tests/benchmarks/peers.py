"""The peers' side of each comparison. Each prints the seconds that its work took."""

import sys
import time


def best(times, work):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(once() for _ in range(times))


def torch_cast(device, inputs):
    """Convert 2^32 f32 inputs to bf16, unchecked, in whichever chunk size is fastest.

    With "all" the chunk steps through every bit pattern, at one in-place add for each cast.
    With "cached" one chunk is converted again and again, which is the cast's time alone.
    """
    import torch

    def runner(power, total):
        bits = torch.arange(2**power, dtype=torch.int32, device=device)
        source, step = bits.view(torch.float32), torch.tensor(2**power, dtype=torch.int32)
        result = torch.empty(2**power, dtype=torch.bfloat16, device=device)

        def work():
            for _ in range(total >> power):
                result.copy_(source)
                if inputs == "all":
                    bits.add_(step)
            if device != "cpu":
                torch.cuda.synchronize()

        return work

    powers = range(15, 24) if device == "cpu" else range(20, 30)
    power = min(powers, key=lambda power: best(2, runner(power, 2**29)))
    return best(3, runner(power, 2**32))


def numpy_check():
    """Check ml_dtypes' f32-to-bf16 against the usual formula, in chunks that fit the cache."""
    import ml_dtypes
    import numpy as np

    np.seterr(all="ignore")
    # Freeing one large block stops glibc from mapping and unmapping every temporary.
    np.empty(2**24, np.uint8)
    began, differences = time.perf_counter(), 0
    ramp = np.arange(2**16, dtype=np.uint32)
    for start in range(0, 2**32, len(ramp)):
        bits = ramp + start
        actual = bits.view(np.float32).astype(ml_dtypes.bfloat16).view(np.uint16)
        expected = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)
        nan = (bits & 0x7FFFFFFF) > 0x7F800000
        differences += np.count_nonzero(
            np.where(nan, (actual & 0x7FFF) <= 0x7F80, actual != expected)
        )
    assert differences == 0
    return time.perf_counter() - began


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))

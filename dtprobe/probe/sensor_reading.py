"""One sample of a device's sensors."""

from typing import NamedTuple


class SensorReading(NamedTuple):
    """None stands for whatever the device or its driver does not report."""

    celsius: float | None = None
    watts: float | None = None
    watts_limit: float | None = None
    clock_mhz: int | None = None
    throttle_reasons: frozenset[str] | None = None
    # Memory errors that ECC has corrected since the driver was loaded.
    corrected_errors: int | None = None
    # The processes that compute on the GPU, which may include one of dtprobe's.
    processes: int | None = None

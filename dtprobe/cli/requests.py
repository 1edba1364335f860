"""The parts of a policy request that can also come from the environment."""

from __future__ import annotations

import os

from dtprobe.core import formats
from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.policy.rules import DTYPES, ONEDAL_VARIABLE


def dtype(flag: str | None, problems: list[Problem]) -> tuple[str | None, str]:
    """The activation type that was asked for, and by what."""
    if flag is not None:
        return formats.parse(flag, DTYPES).name, "--dtype"
    if setting := os.environ.get("DTPROBE_DTYPE"):
        try:
            return formats.parse(setting, DTYPES).name, "DTPROBE_DTYPE"
        except InputError as cause:
            message = f"DTPROBE_DTYPE is ignored: {cause}"
            problems.append(warning("bad-variable", message, cause.hint))
    return None, "--dtype"


def f32_matmul(flag: str | None, problems: list[Problem]) -> str:
    """oneDAL compares the two spellings exactly, and takes anything else as strict."""
    setting = os.environ.get(ONEDAL_VARIABLE)
    if flag or setting in ("ALLOW_BF16", "allow_bf16"):
        return flag or "allow_bf16"
    if setting and setting not in ("STRICT", "strict"):
        message = f"{ONEDAL_VARIABLE}={setting!r} counts as strict"
        problems.append(warning("bad-variable", message, "Set it to ALLOW_BF16 or STRICT."))
    return "strict"

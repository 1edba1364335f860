"""`choose_policy`, the function behind `dtprobe policy`."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from dtprobe.api import arguments, sources
from dtprobe.api.arguments import Path, Paths, Words
from dtprobe.api.sources import DeviceSelection
from dtprobe.catalog import BLOCK_FORMATS
from dtprobe.catalog.memory import CACHE_BITS
from dtprobe.core import formats
from dtprobe.core.problems import InputError, Problem, warning
from dtprobe.documents.base import now
from dtprobe.documents.policy import Policy
from dtprobe.policy import engines
from dtprobe.policy.decide import decide
from dtprobe.policy.request import DTYPES, Request
from dtprobe.policy.rules import ONEDAL_VARIABLE
from dtprobe.policy.shards import Shard, collect

if TYPE_CHECKING:
    from dtprobe.models.checkpoint import Checkpoint

__all__ = ["Policy", "choose_policy"]

REQUIRABLE = (*formats.NAMES, "fp8", *BLOCK_FORMATS)
# The limit of --context and of --batch.
MAX_COUNT = 1_000_000_000
F32_MATMUL = ("strict", "allow_bf16")


def choose_policy(
    *,
    device: Words = None,
    arch: Words = None,
    from_: Paths = None,
    expect_gpus: int | None = None,
    model: Path | None = None,
    context: int | None = None,
    batch: int | None = None,
    cache_dtype: str | None = None,
    training: bool = False,
    dtype: str | None = None,
    force_f32: bool = False,
    needs_range: bool = False,
    f32_matmul: str | None = None,
    require: Words = None,
    for_: str | None = None,
) -> Policy:
    """Say which dtype to use on each device, and on all of them together."""
    engine = None if for_ is None else engines.load(arguments.choice(for_, engines.NAMES, "--for"))
    name = None if model is None else arguments.path(model, "--model")
    dtype, origin, dtype_warnings = asked_dtype(dtype)
    matmul_mode, matmul_warnings = _f32_matmul(f32_matmul)
    training = bool(training or (engine and engine.mixed_precision == "always"))
    request = Request(
        forced="f32" if force_f32 else dtype,
        forced_by="--force-f32" if force_f32 else origin,
        needs_range=needs_range,
        f32_matmul=matmul_mode,
        model=None if name is None else _read_model(name),
        model_name=name or "MODEL",
        required=tuple(
            dict.fromkeys(map(_parse_required_format, arguments.words(require, "--require")))
        ),
        training=training,
        context=_model_count(context, "--context", model=name),
        batch=_model_count(batch, "--batch", model=name),
        cache_dtype=_cache_dtype(cache_dtype, is_used=bool(name or engine), training=training),
    )
    selection = DeviceSelection.of(device, arch=arch, from_=from_, expect_gpus=expect_gpus)
    shards, problems = find_shards(selection, request)
    decision = decide(
        shards, request, [*dtype_warnings, *matmul_warnings, *problems], engine=engine
    )
    return Policy(created=now(), **vars(decision))


def find_shards(selection: DeviceSelection, request: Request) -> tuple[list[Shard], list[Problem]]:
    """Return the devices that a policy is for, and the problems met in finding them."""
    is_gate, has_model = bool(request.required), bool(request.model)
    chosen = sources.choose(selection, "shards", gate=is_gate, sized=has_model)
    shards, left_out = collect(chosen.machines, by_default=not selection.devices)
    return shards, [*chosen.problems, *left_out]


def asked_dtype(flag: str | None) -> tuple[str | None, str, list[Problem]]:
    """Return the type that was asked for, where it came from, and a warning if it is invalid."""
    if flag is not None:
        return formats.parse(str(flag), DTYPES).name, "--dtype", []
    if not (setting := os.environ.get("DTPROBE_DTYPE")):
        return None, "--dtype", []
    try:
        return formats.parse(setting, DTYPES).name, "DTPROBE_DTYPE", []
    except InputError as cause:
        ignored = warning("bad-variable", f"DTPROBE_DTYPE is ignored: {cause}", cause.hint)
        return None, "--dtype", [ignored]


def _f32_matmul(flag: str | None) -> tuple[str, list[Problem]]:
    """Read the option, or else oneDAL's variable. oneDAL takes any unknown value as strict."""
    if flag is not None:
        return arguments.choice(flag, F32_MATMUL, "--f32-matmul"), []
    setting = os.environ.get(ONEDAL_VARIABLE) or "strict"
    if setting in (*F32_MATMUL, *map(str.upper, F32_MATMUL)):
        return setting.lower(), []
    message = f"{ONEDAL_VARIABLE}={setting!r} counts as strict"
    return "strict", [warning("bad-variable", message, "Set it to ALLOW_BF16 or STRICT.")]


def _read_model(name: str) -> Checkpoint:
    from dtprobe import models

    return models.read(name)


def _model_count(given: int | None, option: str, *, model: str | None) -> int | None:
    if given is not None and model is None:
        raise InputError(f"{option} sizes a model's cache, so it needs --model")
    if given is None or (type(given) is int and 0 < given <= MAX_COUNT):
        return given
    raise InputError(f"{option} must be a whole number from 1 to {MAX_COUNT:,}, not {given!r}")


def _cache_dtype(given: str | None, *, is_used: bool, training: bool) -> str | None:
    if given is None:
        return None
    dtype = arguments.choice(given, tuple(CACHE_BITS), "--cache-dtype")
    if training:
        raise InputError("--cache-dtype is for inference: training keeps no cache")
    if not is_used:
        raise InputError("--cache-dtype needs --model or --for")
    return dtype


def _parse_required_format(spelling: str) -> str:
    if (block := re.sub("[-_]", "", spelling.strip().lower())) in BLOCK_FORMATS:
        return block
    return "fp8" if formats.means_fp8(spelling) else formats.parse(spelling, REQUIRABLE).name

"""`trial`: find out which dtypes a transformers model survives."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dtprobe import models
from dtprobe.api import arguments
from dtprobe.api.arguments import Path, Words
from dtprobe.api.check_run import CheckRun, CommonOptions
from dtprobe.api.policy import asked_dtype
from dtprobe.checks.trial.conclusion import conclude
from dtprobe.checks.trial.suite import SIXTEEN_BIT_TYPES, TrialSuite
from dtprobe.core import formats
from dtprobe.core.devices import Device, Machine
from dtprobe.core.problems import InputError
from dtprobe.core.selection import select
from dtprobe.core.text import listing
from dtprobe.documents.trial import Trial
from dtprobe.models.checkpoint import Checkpoint
from dtprobe.policy.decide import decide
from dtprobe.policy.native import native_halves
from dtprobe.policy.request import DTYPES, Request
from dtprobe.policy.shards import collect
from dtprobe.runner import Facts

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Trial", "try_model"]

MAX_PROMPTS = 256


def try_model(
    model: Path | None = None,
    *,
    python: Path | None = None,
    dtype: Words = None,
    prompt: Sequence[str] = (),
    trust_remote_code: bool = False,
    **common: Unpack[CommonOptions],
) -> Trial:
    """Run a model in each 16-bit type and mode, against a reference in f32."""
    run = CheckRun(Trial, **common)
    if run.reads_saved:
        return run.judge_saved(
            {
                "MODEL": model,
                "--python": python,
                "--dtype": dtype,
                "--prompt": prompt,
                "--trust-remote-code": trust_remote_code,
            }
        )
    if model is None:
        raise InputError("trial needs a MODEL", "See `dtprobe trial -h`.")
    name = arguments.path(model, "MODEL")
    named = [
        *dict.fromkeys(formats.parse(w, DTYPES).name for w in arguments.words(dtype, "--dtype"))
    ]
    path, checkpoint = _loadable(name)
    suite = TrialSuite(
        model=name,
        path=path,
        python=run.choose_python(python, "torch", "transformers"),
        dtypes=tuple(named or SIXTEEN_BIT_TYPES),
        prompts=_prompts(prompt),
        trusted=trust_remote_code,
        parameters=checkpoint.parameters,
    )
    machine, chosen = run.probe(python=suite.python)
    if not run.selection.devices:
        chosen = replace(chosen, devices=_one_of_each_kind(chosen.devices))
    policy, fast = _policy(checkpoint, machine, chosen.devices)
    required = tuple(named or filter(None, [policy]))

    def concluded(trial: Trial, facts: Facts) -> Trial:
        trial = replace(trial, model=name, policy_dtype=policy, required=required)
        return conclude(trial, facts, named=named, fast=fast)

    return run.on_devices(
        suite, timeout=3600, chosen=chosen, one_at_a_time=True, conclude=concluded
    )


def _loadable(name: str) -> tuple[str, Checkpoint]:
    """Return the model's path and what its headers say, unless a trial cannot run it."""
    if name == "-":
        raise InputError("a trial needs the model's weights, so it cannot read standard input")
    path = models.locate(name)
    checkpoint = models.read(path)
    if checkpoint.diffusion or checkpoint.parts:
        raise InputError(
            f"{name} is for diffusers, and a trial runs transformers models: name a pipeline's "
            "text encoder, or ask `dtprobe policy --model`"
        )
    if checkpoint.quantized:
        raise InputError(
            f"{name} is quantised ({listing(checkpoint.quantized)}), so it has no f32 reference: "
            "name the checkpoint that it was made from"
        )
    return os.path.abspath(path), checkpoint


def _prompts(given: Sequence[str]) -> tuple[str, ...]:
    prompts = (given,) if isinstance(given, str) else tuple(given)
    if not all(prompts):
        raise InputError("--prompt was given an empty value")
    if len(prompts) > MAX_PROMPTS:
        raise InputError(
            f"--prompt was given {len(prompts):,} times, and {MAX_PROMPTS} is the most"
        )
    return prompts


def _one_of_each_kind(devices: Sequence[Device]) -> tuple[Device, ...]:
    """Return one GPU of each model, or else the CPU. A second would only repeat the first."""
    kinds: dict[object, Device] = {}
    for device in [each for each in devices if each.kind == "gpu"] or devices:
        kinds.setdefault(device.model, device)
    return tuple(kinds.values())


def _policy(
    model: Checkpoint, machine: Machine, devices: Sequence[Device]
) -> tuple[str | None, list[str]]:
    """Return the policy's type for this model, and the 16-bit types that are fast here."""
    if not devices:
        return None, []
    chosen = select(machine, [device.id for device in devices], "shards")
    shards, _ = collect([chosen], by_default=False)
    dtype, origin, _ = asked_dtype(None)
    requests = Request(dtype, origin, model=model), Request(dtype, origin)
    answers = (decide(shards, request, chosen.problems).common for request in requests)
    # Without a model the policy shows what the devices are good at, whatever the model's family.
    wanted, usual = (common.activations if common else "f32" for common in answers)
    if wanted == usual == "f32":
        return wanted, []
    ranked = dict.fromkeys([wanted, *native_halves(devices)])
    return wanted, [name for name in ranked if name != "f32"]

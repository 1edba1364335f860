"""Helpers for the tests that decide a policy in this process."""

from dtprobe.core.devices import Device
from dtprobe.models import config
from dtprobe.policy import engines
from dtprobe.policy.decide import decide
from dtprobe.policy.request import Request
from dtprobe.policy.shards import Shard


def on_cpu(features, model=None, engine=None, **more):
    """Decide for one x86 CPU with these features."""
    device = Device("cpu", "cpu", arch="x86_64", features=tuple(sorted(features.split())))
    request = Request(model=model and config.interpret(model), **more)
    shards = [Shard(0, 0, "host", device, "cpu")]
    return decide(shards, request, engine=engine and engines.load(engine))


def quantised(model, method, **more):
    return {**model, "quantization_config": {"quant_method": method, **more}}


def codes(policy):
    return [problem.code for problem in policy.problems]


def said(policy):
    """Return the text of all its warnings and errors, with their hints."""
    return " ".join(f"{problem.message} {problem.hint}" for problem in policy.problems)

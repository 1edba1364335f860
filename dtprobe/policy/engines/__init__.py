"""The engines that `--for` takes. Each file here has one, as its `ENGINE`."""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dtprobe.policy.engine import Engine

# The order in which engines are listed and suggested. One that is not named here comes last.
_ORDER = ("vllm", "sglang", "transformers", "accelerate", "llama.cpp", "deepspeed", "torch")
# A dot in an engine's name is an underscore in its file's.
_FILES = {each.name.replace("_", "."): each.name for each in pkgutil.iter_modules(__path__)}
NAMES = tuple(dict.fromkeys([*_ORDER, *_FILES]))


def load(name: str) -> Engine:
    engine: Engine = importlib.import_module(f"{__name__}.{_FILES[name]}").ENGINE
    return engine._replace(name=name)

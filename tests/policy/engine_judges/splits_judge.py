"""Ask transformers where `device_map` puts a model's layers, and what `fsdp` means.

This runs as a script. It reads [[config, GPUs, free bytes on each, setting], ...] and a setting for
training from standard input.
"""

import json
import sys
import tempfile
from unittest import mock

import torch
from accelerate import FullyShardedDataParallelPlugin
from transformers import AutoConfig, AutoModelForCausalLM, TrainingArguments
from transformers.integrations import accelerate


def arguments(setting):
    return eval(f"dict({setting})", {"torch": torch})


def is_on_gpus(config, gpus, free, setting):
    given = arguments(setting)
    with torch.device("meta"):
        config = AutoConfig.for_model(**config)
        model = AutoModelForCausalLM.from_config(config, dtype=given["dtype"])
    memory = dict.fromkeys(range(gpus), free) | {"cpu": 1 << 40}
    with mock.patch.object(accelerate, "get_max_memory", lambda asked: dict(asked or memory)):
        places = accelerate._get_device_map(model, given["device_map"], None, None)
    return set(places.values()) <= set(range(gpus))


def shards_everything(setting):
    with tempfile.TemporaryDirectory() as folder:
        parsed = TrainingArguments(folder, use_cpu=True, **arguments(setting))
    plugin = FullyShardedDataParallelPlugin(**parsed.fsdp_plugin_args)
    return plugin.reshard_after_forward is True and plugin.auto_wrap_policy is not None


if __name__ == "__main__":
    cases, training = json.load(sys.stdin)
    print(json.dumps([[is_on_gpus(*case) for case in cases], shards_everything(training)]))

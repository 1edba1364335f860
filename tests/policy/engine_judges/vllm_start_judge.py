"""Take vLLM through its start-up without a GPU: parse the flags, build the model, plan the cache.

This runs as a script, as `vllm_judge.py` does. It reads a list of [folder, card, flags] from
standard input, where a card is [compute capability, name, bytes of memory]. For each it writes
vLLM's `error`, or else the `cache_bytes` that one sequence needs on one GPU, and its type.
With the argument `stages`, it answers `has_stages` instead.
"""

import base64
import json
import sys
import types
from unittest import mock

import torch
import vllm_judge

ONLY_PLAN = ("--skip-tokenizer-init", "--enforce-eager")


class WithoutMemory(torch.overrides.TorchFunctionMode):
    """Puts what vLLM allocates on the GPU on the meta device."""

    def __torch_function__(self, function, classes, args=(), kwargs=None):
        on_meta = {"device": "meta"} if "cuda" in str((kwargs or {}).get("device")) else {}
        return function(*args, **(kwargs or {}) | on_meta)


def install():
    """Add what building a whole model needs: the names of kernels, none of which is called."""
    sys.modules["pybase64"] = base64
    card = vllm_judge.install_card()
    from vllm.triton_utils import triton
    from vllm.utils import flashinfer

    for name in ("", ".decode", ".prefill", ".utils", ".mla"):
        sys.modules[f"flashinfer{name}"] = mock.MagicMock()
    torch.cuda.Stream = torch.cuda.Event = mock.Mock
    triton.Config = mock.MagicMock()
    sys.modules["flashinfer.utils"].get_trtllm_gen_multi_ctas_kv_counter_bytes.return_value = 1
    flashinfer.has_flashinfer = lambda: False
    torch.library.register_fake = lambda *_, **__: lambda function: function
    torch.ops._C = mock.MagicMock(**{k: v for k, v in vars(torch.ops._C).items() if callable(v)})
    card.device_count = classmethod(lambda _: 64)
    card.num_compute_units = classmethod(lambda *_, **__: 100)
    card.current_device = classmethod(lambda _: "meta")
    return card


def change_card(card, capability, name, memory):
    if capability != card.capability:
        vllm_judge.change_card(card, capability)
    card.get_device_name = classmethod(lambda *_, **__: name)
    card.get_device_total_memory = classmethod(lambda *_, **__: memory)


def configure(parser, folder, flags):
    from vllm.engine.arg_utils import EngineArgs
    from vllm.usage.usage_lib import UsageContext

    given = parser.parse_args(["--model", folder, *ONLY_PLAN, *flags.split()])
    return EngineArgs.from_cli_args(given).create_engine_config(UsageContext.OPENAI_API_SERVER)


def build_model(config):
    """Build the first GPU's part. Its layers check the split, and choose an attention kernel."""
    from vllm.distributed import parallel_state
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    def first_of(count):
        ends = {"is_first_rank": True, "is_last_rank": count == 1}
        return types.SimpleNamespace(rank=0, rank_in_group=0, world_size=count, **ends)

    parallel_state._TP = first_of(config.parallel_config.tensor_parallel_size)
    parallel_state._PP = first_of(config.parallel_config.pipeline_parallel_size)
    parallel_state._DCP = parallel_state._PCP = parallel_state._DP = first_of(1)
    parallel_state._EP = mock.Mock(**vars(first_of(1)), **{"device_group.size.return_value": 1})
    with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"), WithoutMemory():
        initialize_model(config)


def cache_bytes(card, config):
    """Follow `_initialize_kv_caches` in v1/engine/core.py, up to its check of the memory."""
    from vllm.v1.attention.backends.utils import resolve_kv_cache_layout
    from vllm.v1.core import kv_cache_planning as planning
    from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs

    card.update_block_size_for_backend(config)
    layers = get_kv_cache_layer_configs(config)
    if block_size := planning.resolve_mamba_block_size(config, [layers]):
        config.cache_config.mamba_block_size = block_size
        layers = get_kv_cache_layer_configs(config)
    resolve_kv_cache_layout(config, [["LBNHC"]], list(layers.values()))
    groups = planning.get_global_kv_cache_groups(config, [layers])
    builder = planning.get_kv_cache_config_builder(config)
    return planning._max_memory_usage_bytes_from_groups(builder, config, groups)


def start(parser, card, folder, flags):
    from vllm.config import set_current_vllm_config

    config = configure(parser, folder, flags)
    with set_current_vllm_config(config):
        build_model(config)
        needed = cache_bytes(card, config)
    return {
        "error": None,
        "cache_bytes": needed,
        "share": config.cache_config.resolved_gpu_memory_utilization,
        "cache_dtype": config.cache_config.cache_dtype,
    }


def has_stages(types):
    """Say for each model_type whose class vLLM has whether that supports pipeline stages."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    from vllm.model_executor.models import ModelRegistry, supports_pp

    names = {each: MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(each) for each in types}
    classes = {each: ModelRegistry._try_load_model_cls(name) for each, name in names.items()}
    return {each: supports_pp(its_class) for each, its_class in classes.items() if its_class}


def main():
    card, answers = install(), []
    if sys.argv[1:] == ["stages"]:
        print(json.dumps(has_stages(json.load(sys.stdin))))
        return
    from vllm.engine.arg_utils import EngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    for folder, facts, flags in json.load(sys.stdin):
        change_card(card, *facts)
        try:
            answers.append(start(parser, card, folder, flags))
        except (Exception, SystemExit) as error:
            answers.append({"error": f"{type(error).__name__}: {error}"})
    print(json.dumps(answers))


if __name__ == "__main__":
    main()

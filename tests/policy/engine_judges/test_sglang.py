"""SGLang's own choice of --mem-fraction-static judges its reserve and margin."""

import builtins
from types import SimpleNamespace
from unittest import mock

import pytest

from dtprobe.core.devices import Device
from dtprobe.models import read
from dtprobe.policy.engines.sglang import ENGINE
from tests.policy.sized import GIB, LLAMA_70B
from tests.support import tool

MIB = 1 << 20
LATENT = {"model_type": "deepseek_v3", "kv_lora_rank": 512, "qk_rope_head_dim": 64}
# The largest encoder that its rule tells apart.
VISION = SimpleNamespace(num_hidden_layers=48, hidden_size=2048)


def run_file(name, names):
    """Run one of its files, which takes whatever it imports from SGLang from `names`."""

    def importer(module, *rest):
        return names if module.startswith("sglang") else __import__(module, *rest)

    scope = {"__name__": name, "__builtins__": vars(builtins) | {"__import__": importer}}
    exec(tool(f"sglang-1.0.1/{name}.py").read_text(encoding="utf-8"), scope)
    return scope


def static_share(memory, *, gpus, is_amd, sees_images, is_latent):
    """Return the share of a GPU that it gives the weights and the cache, with its defaults."""
    graphs = {
        phase: SimpleNamespace(max_bs=None, bs=None, backend="on")
        for phase in ("decode", "prefill")
    }
    unset = "chunked_prefill_size max_running_requests max_total_tokens mem_fraction_static "
    unset += "enable_symm_mem language_only language_model_only disaggregation_mode "
    unset += "moe_a2a_backend speculative_algorithm disable_cuda_graph_padding"
    args = SimpleNamespace(device="cuda", model_path="", tp_size=gpus, pp_size=1, attn_dp_size=1)
    vars(args).update(dict.fromkeys(unset.split()), cuda_graph_config=SimpleNamespace(**graphs))
    args.attention_backend = "aiter" if is_amd else "fa3"
    names = mock.MagicMock()
    names.resolving_view = names.resolved_view = lambda args: args
    names.declare_resolution = lambda args, _, **values: vars(args).update(values)
    names.configure_mock(**{f"{name}.return_value": value for name, value in {
        "get_device_memory_capacity": memory / MIB,
        "use_mla_backend": is_latent,
        "model_config_of": SimpleNamespace(
            is_multimodal=sees_images, context_len=131072,
            hf_config=SimpleNamespace(vision_config=VISION),
        ),
        "get_platform": SimpleNamespace(is_xpu=False),
        "envs.SGLANG_ENABLE_POST_CAPTURE_KV_SIZING.get": False,
        "post_capture_kv_sizing_planned": False,
        "attn_dp_enabled_of": False,
        "caller_supplied": False,
        "nemotron_decision_activation_reserve_mb": None,
    }.items()})  # fmt: skip
    for name, function in run_file("cuda_graph_hook", names).items():
        if name.startswith("generate_"):
            setattr(names, name, function)
    hook = run_file("memory_hook", names)
    hook["handle_gpu_memory_settings"](args)
    hook["handle_mem_fraction_static"](args)
    return args.mem_fraction_static


@pytest.mark.parametrize("is_latent", [False, True])
@pytest.mark.parametrize("sees_images", [False, True])
@pytest.mark.parametrize("card", ["RTX 4070", "L4", "L40S", "H100", "H200", "B200", "MI300X"])
def test_what_it_keeps_free_is_between_the_reserve_and_the_margin(
    sized, tmp_path, card, sees_images, is_latent
):
    config = LLAMA_70B | (LATENT if is_latent else {})
    config = {"model_type": "llava", "text_config": config} if sees_images else config
    model = sized(config, 0.1, card, for_="sglang", context=1).model
    memory, is_amd = model.memory_bytes, card == "MI300X"
    asked = {"is_amd": is_amd, "sees_images": sees_images, "is_latent": is_latent}
    kept = {gpus: memory * (1 - static_share(memory, gpus=gpus, **asked)) for gpus in (1, 2, 4, 8)}
    assert model.reserve_bytes <= kept[1] + GIB // 10
    assert 0 <= model.reserve_bytes + model.margin_bytes - kept[8] < 2 * GIB
    checkpoint = read(str(tmp_path / "model"))
    device = Device(card, "gpu", "AMD" if is_amd else "NVIDIA")
    for gpus, size in kept.items():
        margin = ENGINE.sizing.start_margin(device, memory, checkpoint, gpus)
        assert 0 <= model.reserve_bytes + margin - size < 2 * GIB


def test_70b_on_an_mi300x_is_promised_no_more_than_its_31000_tokens(sized):
    assert 20_000 < sized(LLAMA_70B, 131.4, "MI300X", for_="sglang").model.max_context < 31_000

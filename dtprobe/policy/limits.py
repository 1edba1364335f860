"""One limit of an engine, when it applies, and the values that several engines' limits share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from dtprobe.catalog.architectures import sm_number
from dtprobe.core.devices import Device
from dtprobe.policy.request import Request

if TYPE_CHECKING:
    from dtprobe.models.checkpoint import Checkpoint, Scheme


class Limit(NamedTuple):
    """A limit applies where all of its conditions hold. Lists are separated by spaces."""

    # Follows the engine's title in a sentence. {type} is the model's type, {method} and {recipe}
    # describe its quantisation, {overflow} says that it overflows f16, and {arch} is the
    # architecture of the first device concerned.
    message: str
    # A file in the engine's source, or a report.
    source: str
    # refuses: the engine rejects `dtypes`, or replaces them with another type.
    # expands: it converts quantised weights to the model's type when it loads them.
    # warns: it works, but the user should know something.
    effect: Literal["refuses", "expands", "warns"] = "refuses"
    dtypes: str = "f32 f16 bf16"

    # A shard is an NVIDIA GPU below this compute capability.
    below_sm: int | None = None
    # This pattern matches the start of a GPU's "ARCH NAME", or of "cpu".
    devices: str = ""

    # One of the checkpoint's schemes has one of these methods, or a method outside this list.
    methods: str = ""
    methods_other_than: str = ""
    # That scheme has one of these formats, and this variant.
    formats: str = ""
    variant: str | None = None
    # That scheme has a recipe that matches this pattern, or one that does not match this list of
    # all that the engine has. See `Scheme.recipes`.
    recipes: str = ""
    recipes_other_than: tuple[str, ...] = ()

    # The checkpoint has one of these types, or its language model has.
    model_types: str = ""
    text_types: str = ""
    # Any other condition on the checkpoint or its use.
    when: Callable[[Checkpoint, Request], object] | None = None

    # What would work, if that is neither another type nor a newer card.
    remedy: str | None = None

    def refuses(self, dtype: str) -> bool:
        return self.effect == "refuses" and dtype in self.dtypes.split()

    def applies_to(self, device: Device) -> bool:
        capability = sm_number(device.arch)
        if self.below_sm and (capability is None or capability >= self.below_sm):
            return False
        description = "cpu" if device.kind == "cpu" else f"{device.arch} {device.name}"
        return re.match(self.devices, description) is not None

    def applied(self, devices: Sequence[Device], request: Request) -> Limit | None:
        """Return it with its message filled in, or None if it does not apply."""
        model = request.model
        method, recipe = next(_matching_schemes(self, model.schemes if model else ()), (None, None))
        lacks_scheme = (self.methods or self.methods_other_than) and not method
        if lacks_scheme or not _applies_to_request(self, request):
            return None
        # This comes last, since most of the time goes into compiling its pattern.
        if not (device := next(filter(self.applies_to, devices), None)):
            return None
        values = {"method": method, "recipe": recipe, "type": model and model.type}
        message = self.message.format(arch=device.arch, overflow=request.overflow_reason, **values)
        return self._replace(message=message)


ANY_GPU, AMD, INTEL = "(?!cpu)", "gfx", "xe"
_AMD_FP8 = "gfx9[45]|gfx12"
COMPRESSED_TENSORS = "compressed-tensors"
FP8 = "e4m3fn e4m3fnuz e5m2 e5m2fnuz"

# Model types, by their kind of attention.
SPARSE_LATENT = "deepseek_v32 glm_moe_dsa"
LATENT = "deepseek_v2 deepseek_v3 kimi_k2 kimi_linear glm4_moe_lite longcat_flash"

NO_LOADER = "has no loader for {method} checkpoints"
NO_KERNEL = "has no kernel for {recipe} from {method}"
NO_DIFFUSION = Limit(
    "does not run diffusion models",
    "models/registry.py in vLLM, models/auto/ in transformers",
    when=lambda model, _: model.diffusion,
    remedy="Load it with diffusers, and use --for torch.",
)
NO_F32_GATED_DELTA = Limit(
    "has no float32 kernels for {type}",
    "flash_linear_attention/ops/chunk.py in vLLM, fla/chunk.py in SGLang",
    dtypes="f32",
    devices=ANY_GPU,
    model_types="qwen3_next qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text",
)
NO_T5 = Limit(
    "has no model class of its own for {type}",
    "its list of models",
    "warns",
    model_types="t5 mt5 umt5",
    remedy="It needs a plugin. transformers runs it.",
)
NO_FP8_CACHE = Limit(
    "is not known to have an fp8 cache on this device",
    "platforms/rocm.py and cpu.py in vLLM; --kv-cache-dtype in SGLang",
    devices=f"(?!sm_|{_AMD_FP8})",
)


def needs_sm(least: int, feature: str, source: str, **conditions: Any) -> Limit:
    return Limit(f"needs sm_{least} or later for {feature}", source, below_sm=least, **conditions)


def no_plain_cache(dtypes: str, source: str, *, fp8_works_on: str) -> Limit:
    """A server follows a checkpoint's fp8 cache, unless it has a name for the plain type."""
    types = " or ".join(dtypes.split())
    return Limit(
        f"keeps this checkpoint's fp8 cache, which may not work here, if the model runs in {types}",
        source,
        dtypes=dtypes,
        devices=f"(?!{fp8_works_on}|{_AMD_FP8})",
        when=lambda model, request: model.has_fp8_cache and not request.training,
    )


def amd_builds(archs: str, source: str) -> Limit:
    """Return the limit that rules out every AMD GPU but these."""
    others = f"(?!(?:{'|'.join(archs.split())}) )gfx"
    return Limit("cannot be built for {arch}", source, devices=others)


def only_recipes(method: str, recipes: tuple[str, ...], source: str) -> Limit:
    return Limit(NO_KERNEL, source, methods=method, recipes_other_than=recipes)


def _applies_to_request(limit: Limit, request: Request) -> bool:
    model = request.model
    if limit.model_types and not (model and model.type in limit.model_types.split()):
        return False
    text_type = model and (model.text_type or model.type)
    if limit.text_types and text_type not in limit.text_types.split():
        return False
    return limit.when is None or bool(model and limit.when(model, request))


def _matching_schemes(
    limit: Limit, schemes: Sequence[Scheme]
) -> Iterator[tuple[str | None, str | None]]:
    """Yield the method and the recipe of each scheme that the limit is about."""
    for scheme in schemes:
        if not _has_method_and_format(limit, scheme):
            continue
        if not (limit.recipes or limit.recipes_other_than):
            yield scheme.method, None
        for recipe in sorted(scheme.recipes):
            is_listed = any(re.fullmatch(each, recipe) for each in limit.recipes_other_than)
            if re.fullmatch(limit.recipes, recipe) or (limit.recipes_other_than and not is_listed):
                yield scheme.method, recipe


def _has_method_and_format(limit: Limit, scheme: Scheme) -> bool:
    if limit.methods_other_than:
        return scheme.method not in (None, *limit.methods_other_than.split())
    return (
        scheme.method in limit.methods.split()
        and (not limit.formats or scheme.format in limit.formats.split())
        and limit.variant in (None, *scheme.variants)
    )

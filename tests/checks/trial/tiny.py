"""Tiny models with random weights, some with a fault planted. This needs torch and transformers."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4}
LETTERS = ["<unk>", *string.printable]
TEXT = {**SIZES, "num_attention_heads": 2, "vocab_size": len(LETTERS)}
PICTURE = {**SIZES, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}


def build(name, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings)).requires_grad_(False)


def tokenizer(**special):
    vocabulary = {letter: number for number, letter in enumerate(LETTERS)}
    letters = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=letters, **special)


def save(folder, model, *processors):
    for part in (model, *(processors or [tokenizer()])):
        part.save_pretrained(folder)
    return folder


def llama():
    return build("LlamaForCausalLM", **TEXT, max_position_embeddings=64)


def overflowing():
    """Every weight fits in f16, but what block 1 adds to the residual stream does not."""
    model = llama()
    mlp = model.model.layers[1].mlp
    mlp.up_proj.weight *= 1e4
    mlp.down_proj.weight *= 1e4
    return model


def t5(scale=1):
    """Scaled, it is Flan-T5 in small: `wo` overflows, and the block clamps the infinity."""
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
    model = build(
        "T5ForConditionalGeneration", **sizes, vocab_size=len(LETTERS), decoder_start_token_id=0
    )
    model.encoder.block[1].layer[1].DenseReluDense.wo.weight *= scale
    return model


def own_code(folder, body, marker=None):
    """A model whose `mixer` returns `body`, an expression of `x`. Importing it leaves `marker`."""
    folder.mkdir()
    tokenizer().save_pretrained(folder)
    (folder / "own.py").write_text(f"""
import os, pathlib, torch, transformers
{f"pathlib.Path({str(marker)!r}).touch()" if marker else ""}
class OwnConfig(transformers.PretrainedConfig):
    model_type = "own"
class Mixer(torch.nn.Module):
    def forward(self, x):
        return {body}
class OwnModel(transformers.PreTrainedModel):
    config_class = OwnConfig
    def __init__(self, config):
        super().__init__(config)
        self.embed = torch.nn.Embedding({len(LETTERS)}, 32)
        self.mixer = Mixer()
        self.head = torch.nn.Linear(32, 32, bias=False)
        self.post_init()
    def forward(self, input_ids):
        x = self.mixer(self.embed(input_ids))
        return {{"logits": self.head(x[0] if isinstance(x, tuple) else x)}}
""")
    (folder / "config.json").write_text(
        '{"model_type": "own", "architectures": ["OwnModel"],'
        ' "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}}'
    )
    from safetensors.torch import save_file

    torch.manual_seed(0)
    weights = {"embed.weight": torch.randn(len(LETTERS), 32), "head.weight": torch.randn(32, 32)}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder

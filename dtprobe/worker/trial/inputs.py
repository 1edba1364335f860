"""Turn texts, pictures and sounds into a model's arguments, with its own processors."""

from __future__ import annotations

import inspect
import wave
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

from . import samples
from .errors import RefusedError, first_sentence, refusing
from .loading import ModelLoader

_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "vocab.txt",
    "spiece.model", "sentencepiece.bpe.model",
)  # fmt: skip
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_DECODER_TOKENS = 32


class Inputs(NamedTuple):
    # Each batch holds one input, so that nothing is padded.
    batches: list[dict[str, Any]]
    descriptions: list[dict[str, Any]]
    # Further arguments of every call.
    options: dict[str, Any]
    cautions: list[str]


def build(checkpoint: ModelLoader, prompts: Sequence[str]) -> Inputs:
    builder, main = _InputBuilder(checkpoint), checkpoint.empty_model.main_input_name
    if "input_ids" in builder.accepted and main in ("input_ids", "pixel_values"):
        builder.texts(prompts)
    elif main in ("pixel_values", "flattened_patches"):
        builder.pictures(prompts)
    elif main in ("input_values", "input_features"):
        builder.sounds(prompts)
    else:
        raise RefusedError(f"a {checkpoint.architecture} takes {main}, not text, images or speech")
    return builder.inputs


class _InputBuilder:
    def __init__(self, checkpoint: ModelLoader) -> None:
        self.checkpoint, self.config = checkpoint, checkpoint.config
        self.accepted = inspect.signature(checkpoint.empty_model.forward).parameters
        # A classifier, such as BART's, makes its decoder's input from the encoder's.
        makes_its_own = checkpoint.architecture.endswith(("Classification", "QuestionAnswering"))
        self.has_decoder = "decoder_input_ids" in self.accepted and not makes_its_own
        wanted = {"use_cache": False, "return_dict": True}
        self.inputs = Inputs([], [], {k: v for k, v in wanted.items() if k in self.accepted}, [])
        self.tokenizer = None
        if self.has_decoder or "input_ids" in self.accepted:
            present = checkpoint.has(*_TOKENIZER_FILES) or "gguf_file" in checkpoint.options
            self.tokenizer = checkpoint.preprocessor("Tokenizer") if present else None

    def add(self, kind: str, name: str, encoded: Mapping[str, Any], decoder_text: str) -> None:
        batch = {k: v for k, v in encoded.items() if k in self.accepted and torch.is_tensor(v)}
        if self.has_decoder:
            batch["decoder_input_ids"] = self._decoder_tokens(decoder_text)
        if self.checkpoint.architecture.endswith("MultipleChoice"):
            batch = {key: value[:, None] for key, value in batch.items()}
        self.inputs.batches.append(batch)
        tokens = batch["input_ids"].shape[-1] if "input_ids" in batch else None
        self.inputs.descriptions.append({"kind": kind, "name": name, "tokens": tokens})

    def texts(self, prompts: Sequence[str]) -> None:
        if not self.tokenizer:
            if prompts:
                raise RefusedError("it has no tokenizer, which --prompt needs")
            self.inputs.cautions.append(
                "the model has no tokenizer, so it was given random tokens, which may not reach "
                "the peaks that text does"
            )
        takes_pictures = "pixel_values" in self.accepted
        # A model that compares texts with pictures, as CLIP does, needs both every time.
        matches_pairs = takes_pictures and not self.checkpoint.empty_model.can_generate()
        pictures = [*samples.pictures().values()] if takes_pictures else []
        processor = self._processor("ImageProcessor") if matches_pairs else None
        named = {f"prompt {at}": text for at, text in enumerate(prompts, 1)} or samples.TEXTS
        for index, (name, text) in enumerate(named.items()):
            encoded = self._tokens(name, text, warn=bool(prompts))
            if processor:
                encoded.update(_encode_picture(processor, pictures[index % len(pictures)]))
            self.add("text and image" if matches_pairs else "text", name, encoded, text)
        if takes_pictures and not matches_pairs:
            self._picture_in_chat(prompts[0] if prompts else "What is this?", pictures[0])

    def _picture_in_chat(self, text: str, picture: Any) -> None:
        try:
            processor = self._processor("Processor")
            with refusing("its processor takes no picture"):
                if getattr(processor, "chat_template", None):
                    content = [{"type": "image"}, {"type": "text", "text": text}]
                    text = processor.apply_chat_template([{"role": "user", "content": content}])
                else:
                    text = f"{getattr(processor, 'image_token', '')}{text}"
                self.add(
                    "text and image", "shapes", _encode_picture(processor, picture, text=text), text
                )
        except (RefusedError, ImportError) as cause:
            why = first_sentence(cause)
            self.inputs.cautions.append(f"the model's vision part did not run: {why}")

    def pictures(self, paths: Sequence[str]) -> None:
        processor = self._processor("ImageProcessor")
        named = {path: _read_picture(path) for path in paths} or samples.pictures()
        for name, picture in named.items():
            with refusing(f"its processor cannot take {name}"):
                self.add("image", name, _encode_picture(processor, picture), samples.CAPTION)

    def sounds(self, paths: Sequence[str]) -> None:
        processor = self._processor("FeatureExtractor")
        rate = processor.sampling_rate
        named = {path: _read_sound(path, rate) for path in paths} or samples.sounds(rate)
        for name, sound in named.items():
            with refusing(f"its processor cannot take {name}"):
                encoded = processor(sound, sampling_rate=rate, return_tensors="pt")
            self.add("speech", name, encoded, samples.CAPTION)

    def _processor(self, kind: str) -> Any:
        if not self.checkpoint.has(*_PROCESSOR_FILES):
            raise RefusedError(f"it has no {_PROCESSOR_FILES[0]} to say how inputs are prepared")
        return self.checkpoint.preprocessor(kind)

    def _tokens(self, name: str, text: str, warn: bool) -> dict[str, Any]:
        config = self.config.get_text_config()
        limit = _token_limit(config)
        # Models such as RoBERTa number positions from the padding token's id.
        embeddings = getattr(self.checkpoint.empty_model.base_model, "embeddings", None)
        if limit and hasattr(embeddings, "position_embeddings"):
            limit -= getattr(embeddings, "padding_idx", -1) + 1
        if not self.tokenizer:
            return {"input_ids": self._random_tokens(min(len(text) // 4 + 1, limit or len(text)))}
        with refusing(f"its tokenizer cannot take {name}"):
            length = len(self.tokenizer(text)["input_ids"])
            cut = {"truncation": True, "max_length": limit} if limit and length > limit else {}
            encoded = dict(self.tokenizer(text, return_tensors="pt", **cut))
        if not length:
            raise RefusedError(f"its tokenizer makes no tokens of {name}")
        highest, size = int(encoded["input_ids"].max()), getattr(config, "vocab_size", None)
        # Models such as Mllama have tokens for pictures beyond their text model's vocabulary.
        if size and highest >= size and config is self.config:
            raise RefusedError(f"its tokenizer gives token {highest}, and it has only {size}")
        if cut and warn:
            self.inputs.cautions.append(f"{name} was cut to the model's limit of {limit} tokens")
        return encoded

    def _random_tokens(self, count: int) -> Any:
        size = self.config.get_text_config().vocab_size
        return torch.from_numpy(np.random.default_rng(count).integers(0, size, (1, count)))

    def _decoder_tokens(self, decoder_text: str) -> Any:
        """Return tokens that are the same in every run, so that the logits can be compared."""
        config = self.config.get_text_config(decoder=True)
        names = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
        starts = (getattr(each, name, None) for name in names for each in (self.config, config))
        start = next((token for token in starts if token is not None), 0)
        if self.tokenizer:
            tokens = self.tokenizer(decoder_text)["input_ids"]
        else:
            tokens = self._random_tokens(_DECODER_TOKENS)[0].tolist()
        if tokens[:1] != [start]:
            tokens = [start, *tokens]
        limit = _token_limit(config) or _DECODER_TOKENS
        return torch.tensor([tokens[: min(limit, _DECODER_TOKENS)]])


def _token_limit(config: Any) -> int | None:
    """Return the most tokens that the model takes. XLNet gives -1 for no limit."""
    return max(getattr(config, "max_position_embeddings", None) or 0, 0) or None


def _encode_picture(processor: Any, picture: Any, **text: str) -> Any:
    image = import_module("PIL.Image").fromarray(picture)
    return processor(images=image, return_tensors="pt", **text)


def _read_picture(path: str) -> Any:
    images, upright = import_module("PIL.Image"), import_module("PIL.ImageOps").exif_transpose
    with refusing("--prompt takes an image file for this model"), images.open(path) as image:
        return np.asarray(upright(image).convert("RGB"))


def _read_sound(path: str, rate: int) -> Any:
    with refusing("--prompt takes a PCM WAV file for this model"), wave.open(path) as file:
        width, channels = file.getsampwidth(), file.getnchannels()
        data = np.frombuffer(file.readframes(file.getnframes()), np.uint8).reshape(-1, width)
        # Samples are little-endian, and signed unless they are one byte wide.
        top = data[:, -1].view(np.int8) if width > 1 else data[:, 0] - 128.0
        values = (top + data[:, :-1] @ 256.0 ** np.arange(1 - width, 0)) / 128
        mono = values.reshape(-1, channels).mean(1)
        places = np.arange(0, len(mono), file.getframerate() / rate)
        return np.interp(places, np.arange(len(mono)), mono).astype(np.float32)

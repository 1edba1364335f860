"""Model types whose activations overflow f16."""

_VLLM = "vLLM refuses float16 for it (_FLOAT16_NOT_SUPPORTED_MODELS in config/model.py)"

# config.json's model_type: the source.
OVERFLOW_F16 = {
    "gemma2": _VLLM,
    "gemma3": f"{_VLLM}; NaN in huggingface/transformers#39972",
    "gemma3_text": f"{_VLLM}; NaN in huggingface/transformers#39972",
    "shieldgemma2": _VLLM,
    "glm4": _VLLM,
    "plamo2": "vLLM 0.11 refuses float16 for it (_FLOAT16_NOT_SUPPORTED_MODELS)",
}

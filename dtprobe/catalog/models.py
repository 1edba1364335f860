"""Model types whose activations overflow f16."""

# _FLOAT16_NOT_SUPPORTED_MODELS in vLLM's config/model.py, which looks at the outer type alone.
VLLM_REFUSES_F16 = ("gemma2", "gemma3", "gemma3_text", "shieldgemma2", "glm4")

# config.json's model_type: the source.
OVERFLOW_F16 = {
    **dict.fromkeys(VLLM_REFUSES_F16, "vLLM refuses float16 for it (config/model.py)"),
    "plamo2": "vLLM 0.11 refuses float16 for it (config/model.py)",
}

"""Fills the Hugging Face cache for tests that run without a network: download_models.py NAME..."""

import sys

from huggingface_hub import snapshot_download

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER = ["config.json", "generation_config.json", "*token*.json", "vocab.json", "merges.txt"]
ENCODER = ["*.json", "vocab.txt"]
DOWNLOADS = {
    "smollm": (SMOLLM, [*TOKENIZER, "model.safetensors"]),
    "smollm-tokenizer": (SMOLLM, TOKENIZER),
    "embedder": ("sentence-transformers/all-MiniLM-L6-v2", [*ENCODER, "model.safetensors"]),
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", [*ENCODER, "model.safetensors"]),
    "gpt2-tokenizer": ("openai-community/gpt2", TOKENIZER),
}

for name in sys.argv[1:]:
    repository, files = DOWNLOADS[name]
    snapshot_download(
        repository, allow_patterns=files, ignore_patterns=["onnx/*", "openvino/*", "runs/*"]
    )

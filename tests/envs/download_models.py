"""Fills the Hugging Face cache for tests that run without a network: download_models.py NAME..."""

import sys

from huggingface_hub import snapshot_download

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER = ["config.json", "generation_config.json", "*token*.json", "vocab.json", "merges.txt"]
DOWNLOADS = {
    "smollm": (SMOLLM, [*TOKENIZER, "model.safetensors"]),
    "smollm-tokenizer": (SMOLLM, TOKENIZER),
    "gpt2-tokenizer": ("openai-community/gpt2", TOKENIZER),
}

for name in sys.argv[1:]:
    repository, files = DOWNLOADS[name]
    snapshot_download(repository, allow_patterns=files, ignore_patterns=["*/*"])

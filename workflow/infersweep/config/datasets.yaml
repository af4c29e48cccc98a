# Datasets by name, for `load.dataset`. Each is fetched once, when a missing point needs it.
sharegpt:
  description: ShareGPT conversations, as published on Hugging Face by anon8231489123
  url: https://huggingface.co/datasets/anon8231489123/ShareGPT_Vicuna_unfiltered/resolve/main/ShareGPT_V3_unfiltered_cleaned_split.json
  format: sharegpt
  bytes: 672837942
  sha256: 35f0e213ce091ed9b9af2a1f0755e9d39f9ccec34ab281cd4ca60d70f6479ba4

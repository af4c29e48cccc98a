#!/bin/sh
# dynamo.sh DIR: builds Dynamo in DIR, and downloads the tokenizers that its tests serve.
set -eu
root=$(dirname "$0")/../..
uv venv --clear "$1"
uv pip install --python "$1" --compile-bytecode --no-deps -r "$root/envs/dynamo.txt"
"$1/bin/python" "$root/tests/envs/download_models.py" smollm-tokenizer gpt2-tokenizer

#!/bin/sh
# llamacpp.sh DIR: builds llama.cpp in DIR, with the tests' model as DIR/smollm.gguf.
set -eu
root=$(dirname "$0")/../..
micromamba create --yes --quiet --prefix "$1" --file "$root/envs/llamacpp.yaml"
uv run --no-project --with gguf==0.19.0 --with huggingface-hub==2.8.0 \
    python "$root/tests/envs/smollm_gguf.py" "$1/smollm.gguf"

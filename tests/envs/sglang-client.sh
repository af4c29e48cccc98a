#!/bin/sh
# Builds SGLang's client in the folder given.
set -eu
uv venv --quiet --allow-existing --python 3.11 "$1"
uv pip install --quiet --compile-bytecode --python "$1" --no-deps -r "$(dirname "$0")/../../envs/sglang-client.txt"

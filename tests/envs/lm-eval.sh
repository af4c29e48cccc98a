#!/bin/sh
# Builds lm-eval in the folder given.
set -eu
uv venv --quiet --allow-existing --python 3.11 "$1"
uv pip install --quiet --compile-bytecode --python "$1" -r "$(dirname "$0")/../../envs/lm-eval.txt"

#!/bin/sh
# transformers.sh DIR: builds `transformers serve` in DIR, and downloads the tests' model.
set -eu
root=$(dirname "$0")/../..
uv venv --clear "$1"
uv pip install --python "$1" --compile-bytecode ${PIP_FIND_LINKS:+--find-links "$PIP_FIND_LINKS"} \
    -r "$root/envs/transformers.txt"
"$1/bin/python" "$root/tests/envs/download_models.py" smollm

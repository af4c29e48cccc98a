#!/bin/sh
# Builds vLLM's client in the folder given. Where PIP_FIND_LINKS offers torch's CPU build, that
# replaces the CUDA build and its libraries, which saves some gigabytes.
set -eu
pins="$(dirname "$0")/../../envs/vllm-client.txt"
uv venv --quiet --allow-existing --python 3.11 "$1"
cpu_torch=$(find "${PIP_FIND_LINKS:-/nonexistent}" -name 'torch-*+cpu-cp311-*.whl' 2>/dev/null | head -1)
if [ -n "$cpu_torch" ]; then
    grep -vE '^(torch==|nvidia-|cuda-)' "$pins" |
        uv pip install --quiet --python "$1" --no-deps -r - "$cpu_torch"
else
    uv pip install --quiet --python "$1" --no-deps -r "$pins"
fi

#!/bin/sh
# sglang.sh DIR: builds an SGLang that serves on a CPU in DIR (11 GB), from the pins for GPUs.
set -eu
root=$(dirname "$0")/../..
uv venv --allow-existing --python 3.11 "$1"
uv pip install --python "$1" --no-deps -r "$root/envs/sglang.txt"

# Its kernels need a GPU's driver even to be imported, and the CPU's path calls none of them.
kernels=$1/lib/python3.11/site-packages/sgl_kernel
rm -r "$kernels"
mkdir "$kernels"
cat >"$kernels/__init__.py" <<'END'
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise RuntimeError(f"sgl_kernel.{name} needs a GPU")

    return missing
END
"$1/bin/python" "$root/tests/envs/download_models.py" smollm

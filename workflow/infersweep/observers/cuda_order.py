"""The order in which CUDA counts the GPUs: the fastest first, where NVML goes by their slots."""

import os
import subprocess
import sys
from functools import cache

# A process of its own asks, since CUDA stays loaded and reads its variables only once.
_PRINT_UUIDS = """
import ctypes, uuid
cuda, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
assert cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
for number in range(count.value):
    name = ctypes.create_string_buffer(16)
    assert cuda.cuDeviceGet(ctypes.byref(device), number) == 0
    assert cuda.cuDeviceGetUuid(name, device) == 0
    print(f"GPU-{uuid.UUID(bytes=name.raw)}")
"""


@cache
def fastest_first() -> tuple[str, ...] | None:
    """The UUIDs; None if CUDA can't be asked."""
    hidden = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    try:
        argv = [sys.executable, "-I", "-S", "-c", _PRINT_UUIDS]
        ran = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return tuple(ran.stdout.split())

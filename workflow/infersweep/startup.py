"""Lets a short command start and end quickly."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


def spare_the_collector() -> None:
    """Modules and a large plan are many small objects, and none of them is garbage."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # else Python searches them all once more as it ends


def load_numpy_without_threads() -> None:
    """OpenBLAS starts a thread for each core, and each spins for a tenth of a second."""
    name = "OPENBLAS_NUM_THREADS"
    if name not in os.environ:
        os.environ[name] = "1"
        try:
            import_module("numpy")
        finally:
            del os.environ[name]  # an engine must not inherit it


@contextmanager
def put_off(name: str) -> Iterator[None]:
    """Whoever imports this module meanwhile gets a proxy, which loads it when it is first used."""

    def attribute(key: str) -> object:
        if key.startswith("__"):
            raise AttributeError(key)
        if sys.modules.get(name) is proxy:
            del sys.modules[name]
        return getattr(import_module(name), key)

    proxy = ModuleType(name)
    vars(proxy)["__getattr__"] = attribute
    sys.modules.setdefault(name, proxy)
    try:
        yield
    finally:
        if sys.modules.get(name) is proxy:
            del sys.modules[name]

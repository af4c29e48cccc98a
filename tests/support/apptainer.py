"""Real Apptainer, and an image for it that needs no registry."""

import io
import os
import sys
import tarfile
from pathlib import Path

from support.clusters import busybox_root
from support.needs import real_env

_FOLDERS = sorted({"/usr", "/lib", "/lib64", os.path.realpath(sys.base_prefix)})
PYTHON_MOUNTS = [f"{folder}:{folder}:ro" for folder in _FOLDERS if Path(folder).exists()]


def apptainer_path():
    return f"{os.environ['PATH']}{os.pathsep}{real_env('apptainer') / 'bin'}"


def sandbox_image(folder, **variables):
    """BusyBox, and a `python` that works under PYTHON_MOUNTS. `variables` are as from Docker."""
    with tarfile.open(fileobj=io.BytesIO(busybox_root())) as root:
        root.extractall(folder, filter="fully_trusted")
    for name in (
        ".singularity.d/env",
        ".singularity.d/actions",
        "etc",
        "var/tmp",
        "proc",
        "dev",
        "sys",
    ):
        (folder / name).mkdir(parents=True)
    for name in ("passwd", "group"):
        (folder / "etc" / name).touch()
    defaults = "".join(f'export {name}="${{{name}:-{text}}}"\n' for name, text in variables.items())
    (folder / ".singularity.d/env/10-docker2singularity.sh").write_text(defaults)
    folder.chmod(0o755)
    return folder

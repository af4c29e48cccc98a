"""A user's own tasks, as the folder that lm-eval is given."""

import codecs
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from infersweep.config.paths import File
from infersweep.errors import SettingError

_KEY = "accuracy.task_files"
_TEXT_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".csv", ".tsv", ".txt")


def staged_files(files: Sequence[File], folder: Path) -> dict[str, bytes]:
    """The files by name, with each task's `data_files` pointing at the copies in `folder`.

    lm-eval would look for those in its working directory, and their content would count in no id.
    """
    names = {listed.file.name for listed in files}
    staged = {}
    for listed in files:
        path = listed.file
        try:
            content = path.read_bytes()
            if path.suffix in _TEXT_SUFFIXES:
                is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                content = content.decode("utf-16" if is_wide else "utf-8-sig").encode()
            if path.suffix in (".yaml", ".yml"):
                content = _with_copies(path, content, names, folder)
        except (OSError, UnicodeError, YAMLError) as error:
            raise SettingError(_KEY, f"can't read {path}: {error}") from None
        # lm-eval finds only *.yaml.
        staged[path.stem + ".yaml" if path.suffix == ".yml" else path.name] = content
    return staged


def _with_copies(path: Path, content: bytes, names: set[str], folder: Path) -> bytes:
    def copy_of(written: str) -> str:
        if "://" in written:
            return written
        if Path(written).name not in names:
            raise SettingError(_KEY, f"{path.name} reads {written}; list that file here too")
        return str(folder / Path(written).name)

    yaml = YAML()  # round trip, which keeps tags such as !function
    yaml.preserve_quotes = True
    task = yaml.load(content)
    if not isinstance(task, dict):
        raise SettingError(_KEY, f"{path} is not an lm-eval task: it holds no mapping")
    source = task.get("dataset_kwargs")
    if not isinstance(source, dict) or "data_files" not in source:
        return content
    if "/" in str(task.get("dataset_path")):  # files of a dataset on the hub
        return content
    source["data_files"] = _each_text(source["data_files"], copy_of)
    rewritten = io.BytesIO()
    yaml.dump(task, rewritten)
    return rewritten.getvalue()


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(str(value))

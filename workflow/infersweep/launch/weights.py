"""Downloads a hub model where the command was typed, so that no job holds GPUs meanwhile."""

import json
import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.errors import SettingError
from infersweep.launch.model_cache import hub_cache

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SMALL_FILES = (".json", ".txt", ".model", ".tiktoken", ".jinja", ".py")
# Of several formats, engines load the first that the model has.
_WEIGHTS = (r"[^/]*\.safetensors", r"pytorch_model[^/]*\.bin", r"[^/]*\.pt")
_TIMEOUT_S = 20


@dataclass(frozen=True)
class HubModel:
    name: str
    revision: str | None = None
    with_weights: bool = True  # False: its tokenizer and settings are enough
    cache: Path | None = None
    token: str | None = field(default=None, repr=False)


def is_hub_name(model: str) -> bool:
    return _HUB_NAME.fullmatch(model) is not None


def download(model: HubModel, say: Callable[[str], None]) -> None:
    """Raises SettingError for a gated model. An engine may have other ways to any other."""
    from huggingface_hub import HfApi, constants, errors, snapshot_download

    cache = model.cache or hub_cache()
    if constants.HF_HUB_OFFLINE or _is_whole(model, cache):
        return
    try:
        info = HfApi().model_info(
            model.name,
            revision=model.revision,
            files_metadata=True,
            token=model.token,
            timeout=_TIMEOUT_S,
        )
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        files = _wanted(sizes, model.with_weights)
        size = sum(sizes[file] for file in files)
        _refuse_without_room(model, cache, size)
        say(f"Downloading {model.name} ({size / 1e9:,.1f} GB) to {cache}")
        snapshot_download(
            model.name,
            revision=model.revision,
            cache_dir=cache,
            allow_patterns=files,
            token=model.token,
        )
    except errors.GatedRepoError:
        raise SettingError(
            "server.model",
            f"{model.name} is gated; ask for access on its page, then run `hf auth login` or "
            "export HF_TOKEN",
        ) from None
    except Exception as error:
        is_unknown = isinstance(error, errors.RepositoryNotFoundError)
        why = "no such model, or a private one" if is_unknown else str(error).partition("\n")[0]
        say(f"Can't download {model.name} here ({why}). The engine will try, with its GPUs held.")


def _wanted(files: Collection[str], with_weights: bool) -> list[str]:
    small = [file for file in files if "/" not in file and file.endswith(_SMALL_FILES)]
    formats = ([file for file in files if re.fullmatch(each, file)] for each in _WEIGHTS)
    return small + (next(filter(None, formats), []) if with_weights else [])


def _folder(model: HubModel, cache: Path) -> Path:
    return cache / f"models--{model.name.replace('/', '--')}"


def _is_whole(model: HubModel, cache: Path) -> bool:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(model.name, "config.json", cache, model.revision)
    if not isinstance(config, str):
        return False
    snapshot = Path(config).parent
    have = {file.name for file in snapshot.iterdir() if file.exists()}
    if not model.with_weights:
        return "tokenizer_config.json" in have
    for index in snapshot.glob("*.index.json"):
        if have.issuperset(json.loads(index.read_bytes()).get("weight_map", {0: ""}).values()):
            return True
    return not have.isdisjoint({"model.safetensors", "pytorch_model.bin"})


def _refuse_without_room(model: HubModel, cache: Path, size: int) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    have = sum(blob.stat().st_size for blob in _folder(model, cache).glob("blobs/*"))
    if (free := shutil.disk_usage(cache).free) < size - have:
        raise OSError(f"it takes {size / 1e9:,.0f} GB, and {cache} has {free / 1e9:,.0f} GB free")

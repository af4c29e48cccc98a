"""Where Hugging Face's libraries keep the user's models."""

import os
from pathlib import Path


def cache_variables() -> dict[str, str]:
    """The variables that point the libraries at this cache from anywhere, even a container."""
    env = os.environ
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    folders = {"HF_HOME": home}
    if hub := env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE"):
        folders["HF_HUB_CACHE"] = hub
    return {
        name: str(Path(os.path.expandvars(folder)).expanduser().absolute())
        for name, folder in folders.items()
    }


def hub_cache() -> Path:
    folders = cache_variables()
    return Path(folders.get("HF_HUB_CACHE") or f"{folders['HF_HOME']}/hub")

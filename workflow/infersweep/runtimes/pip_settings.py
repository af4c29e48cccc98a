"""Carries a site's mirror and certificates over from pip to uv, which reads none of them."""

import configparser
import os
from contextlib import suppress
from pathlib import Path

_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
}


def pip_settings_for_uv() -> tuple[tuple[str, ...], dict[str, str]]:
    """Flags and variables. An address may hold a password, so none goes into a flag."""
    pip = _pip_settings()
    variables = {
        variable: ("," if name == "find-links" else " ").join(pip[name].split())
        for name, variable in _UV_VARIABLES.items()
        if pip.get(name)
    }
    variables["UV_NATIVE_TLS"] = "1"  # the system's certificates
    if pip.get("extra-index-url"):
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # as pip searches them
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    unset = {name: value for name, value in variables.items() if name not in os.environ}
    return ("--no-index",) if no_index else (), unset


def _pip_settings() -> dict[str, str]:
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files: list[str | Path] = [
        "/etc/xdg/pip/pip.conf",
        "/etc/pip.conf",
        Path.home() / ".pip/pip.conf",
    ]
    files += [user / "pip/pip.conf", chosen := os.environ.get("PIP_CONFIG_FILE", "")]
    parser = configparser.RawConfigParser(strict=False)
    for file in [] if chosen == os.devnull else files:
        with suppress(configparser.Error, UnicodeError):
            parser.read(file)
    found = [
        item for name in ("global", "install") if name in parser for item in parser.items(name)
    ]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in found}

import json
from pathlib import Path

from infersweep.config.document import parse
from infersweep.config.site import read_site
from infersweep.plan.expand import expand


def experiment(text, folder=Path("/nowhere"), name="test"):
    """An experiment from YAML text or a dict, as if its file lay in `folder`."""
    text = text if isinstance(text, str) else json.dumps(text, default=str)
    file = Path(f"{name}.yaml")
    return expand(parse(text, str(file), folder), file, read_site(folder))


def settings(**sections):
    """One point's settings; the engine is `sim` unless `server` says otherwise."""
    return experiment({"server": {"engine": "sim"}, **sections}).targets[0].settings

"""`history`: how the stored runs of an experiment are told apart."""

from difflib import get_close_matches

from pydantic import field_validator

from infersweep.config.base import Settings, counts_in_id, setting
from infersweep.config.load import Load
from infersweep.config.server import Server

_SECTIONS: dict[str, type[Settings]] = {"server": Server, "load": Load}


def check_counts_in_id(path: str) -> None:
    """Raises ValueError unless two values of this setting are stored as two points."""
    known = ["hardware"] + [
        f"{section}.{key}"
        for section, model in _SECTIONS.items()
        for key, field in model.model_fields.items()
        if counts_in_id(field)
    ]
    if ".".join(path.split(".")[:2]) not in known:
        close = get_close_matches(path if "." in path else f"server.{path}", known, n=1)
        hint = f"did you mean {close[0]}?" if close else "try server.build"
        if "." not in path and "-" in path:  # no setting has a dash, and most flags do
            hint = f"an engine's flag is server.args.{path.lstrip('-')}"
        raise ValueError(f"{path} is no setting that counts in a point's id; {hint}")


class History(Settings):
    over: str = setting("server.build", "The setting whose value tells one run from another.")

    @field_validator("over")
    @classmethod
    def _tells_runs_apart(cls, path: str) -> str:
        check_counts_in_id(path)
        return path

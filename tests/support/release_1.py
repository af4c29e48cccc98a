"""Opens the project that release 1 left, and reads what the commands show of themselves."""

import csv
import json
import re
import subprocess
import tarfile

from support.needs import ROOT
from support.project import Project

RELEASE = ROOT / "tests/fixtures/release-1"
EVERY = ("online", "search", "offline", "accuracy", "command", "failed", "gated", "imported")


def frozen(table):
    return json.loads((RELEASE / f"{table}.json").read_text())


def shut_in(root):
    """A project whose commands find no Docker daemon and no hub, and share no DVC state."""
    made = Project(root)
    made.variables = {
        "DOCKER_HOST": f"unix://{root.parent}/no.sock",
        "HF_HUB_OFFLINE": "1",
        "DVC_SITE_CACHE_DIR": str(root.parent / "dvc"),
    }
    return made


def unpacked(folder):
    with tarfile.open(RELEASE / "project.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(folder)
    subprocess.run(["git", "init", "--quiet"], cwd=folder / "project", check=True)
    return shut_in(folder / "project")


def rows_of(file):
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


def flags_in(help_text):
    """Each flag, and whether it takes a value."""
    lines = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S+)?(?:  |$)", help_text, re.MULTILINE)
    return {flag: bool(value) for spellings, value in lines for flag in spellings.split(", ")}


def settings_in(schema):
    """By dotted path, as `server.runtime[docker].gpus`: what the JSON Schema says of each key."""

    def forms(node):
        if "$ref" in node:
            yield from forms(schema["$defs"][node["$ref"].rpartition("/")[2]])
        elif branches := node.get("anyOf") or node.get("oneOf"):
            for branch in branches:
                yield from forms(branch)
        else:
            yield node
            if "items" in node:
                yield from (form for form in forms(node["items"]) if "properties" in form)

    def keys(section, path):
        kind = section["properties"].get("kind", {}).get("const")
        prefix = f"{path}[{kind}]." if kind else f"{path}." * bool(path)
        for name, node in section["properties"].items():
            every = list(forms(node))
            words = [word for form in every for word in form.get("enum", [form.get("const")])]
            setting = {
                "required": name in section.get("required", ()),
                "types": sorted({form["type"] for form in every if "type" in form}),
                "choices": [word for word in words if word is not None],
                "in_id": node.get("x-in-id", True),
                "default": node.get("default"),
            }
            yield prefix + name, setting
            for form in every:
                if "properties" in form:
                    yield from keys(form, prefix + name)

    return dict(keys(schema, ""))


def planned_names(project, *experiments):
    """The names, which end in the ids, of each experiment's targets."""
    return {
        experiment["name"]: sorted(point["name"] for point in experiment["points"])
        for experiment in project.status(*experiments)["experiments"]
    }

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from infersweep.config.overrides import from_options
from infersweep.tools.foreign.import_settings import given_settings
from infersweep.tools.foreign.importing import importer_for


@dataclass
class Imports:
    """Imports into one results folder, and reads back what was stored."""

    folder: Path

    def __call__(self, *files, sets=(), variant=None):
        given = given_settings(from_options("--set", list(sets)))
        with importer_for(self.folder.parent, self.folder.name, given, variant) as importer:
            return list(importer.import_paths(files))

    def one(self, file, **options):
        (outcome,) = self(file, **options)
        assert outcome.record, outcome.problem
        return next(point for point in self.points() if point["id"] == outcome.record.id)

    def points(self):
        files = sorted(self.folder.glob("points/*.json"))
        return [json.loads(file.read_text(), parse_constant=pytest.fail) for file in files]


@pytest.fixture
def imports(tmp_path):
    return Imports(tmp_path / "results" / "imported")


@pytest.fixture
def fixtures():
    return Path(__file__).parents[2] / "fixtures" / "foreign"


@pytest.fixture
def saved(tmp_path):
    def save(document, name="result.json"):
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return save

"""Results that the first release wrote. Never change tests/fixtures/release-1 to mend these."""

import json
import shutil

import pytest

from infersweep.config.site import read_site
from infersweep.plan.expand import read_experiment
from infersweep.report.render import render
from infersweep.store.gather import gather, gather_folder
from support.needs import ROOT

RELEASE = ROOT / "tests/fixtures/release-1"


def planned(name):
    return read_experiment(RELEASE / f"{name}.yaml", read_site(RELEASE))


@pytest.mark.parametrize("name", ["sweep", "search"])
def test_its_results_open_whole_and_nothing_is_missing(name):
    results = gather(planned(name), RELEASE / "results")
    assert {entry.status for entry in results.entries} == {"done"}
    stored = [*results.folder.path.glob("points/*"), *results.folder.path.glob("searches/*")]
    records = {entry.name: entry.record for entry in results.entries}
    assert records.keys() == {file.stem for file in stored}
    for file in stored:
        opened = records[file.stem].model_dump(mode="json", exclude_unset=True)
        as_stored = json.loads(file.read_text())
        assert opened.pop("unsettled", None) is None
        assert opened == as_stored


def test_its_folder_is_reported_without_its_experiment(tmp_path):
    folder = shutil.copytree(RELEASE / "results/sweep", tmp_path / "sweep")
    render(gather_folder(folder))
    rows = (folder / "results.csv").read_text().splitlines()
    assert len(rows) == 1 + 4
    assert "slo_attainment" in rows[0]


def test_every_kind_of_setting_keeps_its_id():
    names = [target.name for target in planned("every-key").targets]
    assert names == (RELEASE / "every-key.names").read_text().split()

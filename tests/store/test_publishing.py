"""A result is never separated from its samples. A file stands where a folder should, for root."""

import pytest

from infersweep.errors import UsageError
from infersweep.measure.block_run import run_block
from infersweep.measure.blocks import blocks_of
from infersweep.measure.events import EventLog
from infersweep.measure.spec import BlockSpec
from infersweep.schedulers import LOCAL
from infersweep.store.folder import ExperimentFolder
from infersweep.store.gather import gather
from support.experiments import experiment
from support.project import QUICK


def test_a_point_that_cannot_be_published_keeps_its_samples_until_it_can(tmp_path, monkeypatch):
    made = experiment(QUICK | {"sweep": {"load.seed": [1, 2]}})
    [block] = blocks_of(made.name, made.variants, made.targets)
    folder, publish = ExperimentFolder(tmp_path / made.name), ExperimentFolder.publish

    def publish_into_a_closed_folder(*arguments):
        (folder.path / "runs").touch()
        publish(*arguments)

    monkeypatch.setattr(ExperimentFolder, "publish", publish_into_a_closed_folder)
    spec = BlockSpec("r-1", block, LOCAL, tmp_path, tmp_path, frozenset(), None, None, (1, 2.0))
    run_block(spec, EventLog(tmp_path, "r-1"), ())
    first, second = (entry.failure.error for entry in gather(made, tmp_path).entries)
    assert "It is kept in" in first
    assert "runs can't be written to" in second
    with pytest.raises(UsageError, match="It is kept in"):
        folder.recover()

    (folder.path / "runs").unlink()
    folder.recover()
    [point] = [point for point in gather(made, tmp_path).points if point.record]
    assert (folder.run(point.name) / "samples.parquet").exists()
    assert not folder.failure(point.name).exists()


def test_a_folder_that_cannot_be_written_is_named_before_anything_starts(project):
    (project.root / "results/exp").mkdir(parents=True)
    (project.root / "results/exp/runs").touch()
    assert "runs can't be written to" in project.run("infersweep", "run", code=2)
    assert project.launches() == []

import json

import pytest

from infersweep.cli import status_cache, status_report
from infersweep.pipeline.options import RunOptions
from support.experiments import experiment
from support.nights import store_night

WRITTEN = {"server": {"engine": "sim"}, "sweep": {"load.concurrency": [1, 2, 4]}}


@pytest.fixture
def status(tmp_path, monkeypatch):
    """Gives the status of a finished sweep, and whether its points had to be read."""
    monkeypatch.setattr(status_cache, "_LEAST_TARGETS", 1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exp.yaml").write_text(json.dumps(WRITTEN))
    store_night(tmp_path / "results", experiment(WRITTEN, tmp_path, "exp"), 0, lambda _: 1000)
    reads, read = [], status_report.current_results
    monkeypatch.setattr(status_report, "current_results", lambda *a: reads.append(1) or read(*a))

    def ask(*sets):
        reads.clear()
        request = RunOptions.from_command_line(["exp.yaml"], None, list(sets))
        return status_report.status_of(request), bool(reads)

    return ask


def test_a_finished_sweep_is_read_once(status):
    first, was_read = status()
    assert (first["done"], was_read) == (3, True)
    assert status() == (first, False)


def test_a_changed_limit_has_it_read_again(status):
    status()
    assert status("load.max_error_rate=0.5")[1]


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_text("{")])
def test_a_point_that_is_lost_afterwards_is_missed(status, tmp_path, harm):
    status()
    harm(next(tmp_path.glob("results/exp/points/*.json")))
    assert status()[0]["missing"] == 1

"""Points are judged as they are read, by today's limits, and no stored file changes."""

import pytest

from infersweep.audit.limits import Limits
from infersweep.config.experiment import ExperimentSettings
from infersweep.config.judging import Slo
from infersweep.model.records import Probed, SearchRecord, Validity
from infersweep.model.samples import write_samples
from infersweep.store.folder import ExperimentFolder, write_record
from infersweep.store.gather import gather_folder
from infersweep.store.listing import LISTING_FILE, Listed, Listing
from oracle.scenarios import Scenario
from oracle.server import Server


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERSWEEP_CACHE", str(tmp_path / "cache"))
    return ExperimentFolder(tmp_path / "exp")


def stored(folder, scenario):
    """As the first release would have: valid, with every figure."""
    outcome = scenario.run(Limits(max_error_rate=1))
    record, name = scenario.record_of(outcome.samples), f"point-{outcome.record.id}"
    record.validity = Validity.of([])
    folder.run(name).mkdir(parents=True)
    write_samples(outcome.samples, folder.run(name))
    write_record(folder.result(name), record)
    return name


def read(folder, name, category="points", **limits):
    target = Listed(category=category, name=name, variant="a", repeat=1, labels={}, **limits)
    listing = Listing(options=ExperimentSettings(), variants=("a",), baseline="a", targets=[target])
    (folder.path / LISTING_FILE).write_text(listing.model_dump_json())
    return gather_folder(folder.path)


def test_a_changed_limit_on_errors_changes_the_status_either_way(folder):
    name = stored(folder, Scenario(faults=dict.fromkeys(range(0, 40, 3), "refuse")))
    before = folder.result(name).read_bytes()
    statuses = [read(folder, name, max_error_rate=r).points[0].status for r in (0.5, 0.01, 0.5)]
    assert statuses == ["done", "invalid", "done"]
    assert folder.result(name).read_bytes() == before


def test_an_old_point_loses_its_spoiled_figures_and_keeps_the_others(folder):
    name = stored(folder, Scenario(delivery="held whole", in_first_format=True))
    for _ in ("judged", "remembered"):
        [point] = read(folder, name, slo=Slo(tpot_ms={"p50": 5})).points
        assert (point.status, point.judgement.slo.met) == ("done", None)
        assert (point.record.metrics.tpot_ms.p50, point.record.metrics.ttft_ms.p50) == (None, None)
        assert point.record.metrics.e2e_ms.p50 == pytest.approx(495, rel=0.02)


def test_a_judgement_is_remembered_until_the_samples_change(folder, monkeypatch):
    name = stored(folder, Scenario())
    assert read(folder, name).points[0].judgement.window_s
    with monkeypatch.context() as patched:
        patched.setattr("infersweep.audit.judge.judge", None)
        assert read(folder, name).points[0].judgement.window_s
    (folder.run(name) / "samples.parquet").unlink()
    assert read(folder, name).points[0].judgement.window_s is None


def test_an_old_search_keeps_only_the_load_that_held(folder):
    server = Server(delay=0, slots=1)  # serves 10 a second
    probes = []
    for rate in (4, 16, 32):
        load = {"rate": rate, "requests": 30}
        name = stored(folder, Scenario(server, load, output=(10, 10), seed=rate))
        probes.append(Probed(value=rate, point=name, meets_slo=True))
    fields = {"experiment": "exp", "variant": "a", "repeat": 1, "simulated": True, "settings": {}}
    answer = {"over": "load.rate", "best": 32, "best_point": name, "at_limit": True}
    record = SearchRecord(id="s", probes=probes, **fields, **answer)
    write_record(folder.result("s", "searches"), record)
    [search] = read(folder, "s", "searches", slo=Slo(ttft_ms={"p99": 3000})).searches
    assert (search.record.best, search.record.at_limit) == (4, False)
    assert "--redo invalid" in search.record.unsettled

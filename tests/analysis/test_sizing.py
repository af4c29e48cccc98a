from dataclasses import replace

import pytest

from infersweep.analysis.sizing import Size, sizings_of
from infersweep.analysis.study import Study
from infersweep.config.judging import Cost, Slo
from infersweep.report.sizing import sizing_sentences
from infersweep.store.tuning import Finalist, TuningSummary, Winner
from support.records import judged, repeats, results, searched, write_requests

PRICED = {"slo": Slo(ttft_ms={"p50": 100}), "cost": Cost(gpu_hour=2)}


def studied(folder, *loads):
    """A point serves a hundredth as many requests as tokens."""
    points = [point for load in loads for point in load]
    for point in points:
        write_requests(folder / "test/runs" / point.name, [(50, 10)] * 80)
    return Study(results(folder, points, demand={"requests_per_s": 100}))


def at(streams, throughputs, **fields):
    return repeats("a", throughputs, {"load.concurrency": streams}, entry=PRICED, **fields)


def test_replicas_gpus_and_cost_follow_from_what_one_replica_served(tmp_path):
    study = studied(tmp_path, at(8, [3000] * 3, provenance={"gpu_count": 2}))
    assert sizings_of(study)[0].size == Size(4, 8, 8 * 2 * 730)


@pytest.mark.parametrize(("throughputs", "most"), [([1000, 1150], 82), ([1000, 1200], None)])
def test_noisier_repeats_never_give_a_narrower_range(tmp_path, throughputs, most):
    # The low end is the mean less 12.706 standard errors: 1.22 requests/s, and then below 0.
    study = studied(tmp_path, at(8, throughputs))
    [sizing] = sizings_of(study)
    assert (sizing.most and sizing.most.replicas) == most
    assert ("or more" in sizing_sentences(study)[0]) == (most is None)


def test_a_gpu_count_that_is_in_doubt_gives_no_gpus_and_no_cost(tmp_path):
    study = studied(tmp_path, at(8, [3000] * 3, findings=["gpu_count"]))
    assert sizings_of(study)[0].size == Size(4, None, None)


@pytest.mark.parametrize(("ttft", "may_need_fewer"), [(500, False), (50, True)])
def test_a_winners_range_reaches_to_the_next_load_that_was_tried(tmp_path, ttft, may_need_fewer):
    won, above = at(8, [1000] * 3), at(16, [2000], ttft=ttft)
    write_requests(tmp_path / "test/runs" / above[0].name, [(ttft, 10)] * 80)
    for point in won:
        write_requests(tmp_path / "test/runs" / point.name, [(50, 10)] * 80)
    named = Finalist.model_construct(point=won[0].name, meets_slo=True)
    tuning = TuningSummary.model_construct(winners=[Winner.model_construct(named=named)])
    found = results(tmp_path, [*won, *above], demand={"requests_per_s": 100})
    [sizing] = sizings_of(Study(replace(found, tuning=tuning)))
    assert (sizing.size.replicas, sizing.fewest.replicas) == (10, 5)
    assert sizing.may_need_fewer == may_need_fewer


def test_a_searchs_sizing_has_its_cost(tmp_path):
    found = searched(tmp_path, {"a": [30]}, demand={"requests_per_s": 100})
    for point in found.points:
        write_requests(tmp_path / "test/runs" / point.name, [(50, 10)] * 80)
    priced = tuple(judged(replace(point, **PRICED), found.folder) for point in found.points)
    [sizing] = sizings_of(Study(replace(found, points=priced)))
    assert sizing.size == Size(4, 4, 4 * 2 * 730)

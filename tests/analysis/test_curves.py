from infersweep.analysis.study import Study
from support.records import point, results


def test_rows_that_give_each_rate_its_duration_make_one_curve(tmp_path):
    rows = [{"load.rate": 1, "load.duration_s": 120}, {"load.rate": 8, "load.duration_s": 30}]
    [curve] = Study(results(tmp_path, [point(labels=row) for row in rows])).curves
    assert (curve.setting, list(curve.cells)) == ((), [1, 8])


def test_a_stored_mix_generates_only_if_one_of_its_classes_does():
    mix = {"short": {"endpoint": "embeddings"}, "long": {"endpoint": "embeddings"}}
    assert not point(load={"mix": mix}).record.view.load.generates
    assert point(load={"mix": mix | {"chat": {}}}).record.view.load.generates

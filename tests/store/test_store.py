import json
from pathlib import Path

import pytest

from infersweep.model.measurement import Metrics, Requests
from infersweep.model.records import Fingerprint, PointRecord, Provenance, Validity
from infersweep.store.changes import Explainer
from infersweep.store.folder import ExperimentFolder
from infersweep.store.gather import gather, gather_folder
from support.experiments import experiment

SWEEP = "server: {engine: vllm, model: m}\nsweep: {load.concurrency: [1, 2, 4]}\n"


def store(results, target, note="", **provenance):
    folder = ExperimentFolder(results / "test")
    (folder.begin(target.name) / "note").write_text(note)
    record = PointRecord(
        id=target.id,
        experiment="test",
        variant=target.variant,
        repeat=target.repeat,
        simulated=False,
        settings=target.settings.model_dump(mode="json", include={"hardware", "server", "load"}),
        identity=target.identity,
        requests=Requests(),
        metrics=Metrics(),
        validity=Validity.of([]),
        provenance=Provenance(**provenance),
        workload={"note": note},
    )
    folder.publish(target.name, record)
    return folder


@pytest.mark.parametrize("survived", range(4))
def test_a_result_and_its_files_stay_together_wherever_a_redo_is_killed(
    tmp_path, monkeypatch, survived
):
    target = experiment(SWEEP).targets[0]
    folder = store(tmp_path, target, "old")
    moves = iter(range(survived))

    def until_killed(move):
        def moving(path, to):
            if next(moves, None) is None:
                raise KeyboardInterrupt
            return move(path, to)

        return moving

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", until_killed(Path.rename))
        patch.setattr(Path, "replace", until_killed(Path.replace))
        try:
            store(tmp_path, target, "new")
        except KeyboardInterrupt:
            assert survived < 3
    folder.recover()
    stored = json.loads(folder.result(target.name).read_text())["workload"]["note"]
    assert (
        stored == (folder.run(target.name) / "note").read_text() == ("new" if survived else "old")
    )


def test_points_are_stale_against_the_newest_or_against_what_is_here(tmp_path):
    made = experiment(SWEEP)
    for day, (target, version) in enumerate(zip(made.targets, ["1", None, "2"], strict=True)):
        store(tmp_path, target, engine_version=version, ended_at=f"2026-01-0{day + 1}")

    def stale(version):
        here = {made.targets[0].server_id: Fingerprint(engine_version=version)}
        return [entry.stale for entry in gather(made, tmp_path, here).points]

    assert stale(None) == ["the engine's version was 1, and is 2 in the newest point", None, None]
    assert stale("1") == [None, None, "the engine's version was 2, and is 1 here"]


def test_a_file_that_holds_another_point_is_corrupt(tmp_path):
    made = experiment(SWEEP)
    folder = store(tmp_path, made.targets[0])
    copy = folder.result(made.targets[1].name)
    copy.write_bytes(folder.result(made.targets[0].name).read_bytes())
    results = gather(made, tmp_path)
    assert [entry.status for entry in results.points] == ["done", "missing", "missing"]
    assert results.corrupt == (copy,)


@pytest.mark.parametrize(
    ("now", "why"),
    [
        (SWEEP.replace("4]", "4, 8]"), "not measured yet: load.concurrency=8"),
        (SWEEP.replace("4]", "8]"), "not measured yet: load.concurrency=8"),
        (SWEEP + "repeats: 2", "not measured yet: repeat 2"),
        (SWEEP + "hardware: h200", "hardware changed from local to h200"),
        (SWEEP + "load: {stream: false}", "load.stream changed from true to false"),
        (SWEEP.replace("m}", "m, args: {a: 1}}"), "server.args.a changed from unset to 1"),
    ],
)
def test_why_a_point_is_missing(tmp_path, now, why):
    for target in experiment(SWEEP).targets:
        store(tmp_path, target)
    made = experiment(now)
    assert Explainer(gather(made, tmp_path)).why_missing(made.targets[-1]) == why


def test_a_folder_alone_is_labelled_by_what_varies(tmp_path):
    for target in experiment(SWEEP).targets:
        store(tmp_path, target)
    labels = [entry.labels for entry in gather_folder(tmp_path / "test").points]
    assert labels == [{"load.concurrency": streams} for streams in (1, 2, 4)]

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from infersweep.errors import UsageError
from infersweep.store.changes import Explainer, takeover_hints
from infersweep.store.folder import ExperimentFolder
from infersweep.store.gather import gather
from infersweep.store.merge import merge_experiment, refuse_unmergeable
from support.experiments import experiment
from support.nights import store_night


def planned(loads, name="exp"):
    return experiment(
        {"server": {"engine": "sim"}, "sweep": {"load.concurrency": loads}}, name=name
    )


def measured(results, loads, night, **fields):
    store_night(results, planned(loads), night, lambda _: 100 + night, **fields)
    folder = ExperimentFolder(results / "exp")
    for name in folder.names():
        folder.run(name).mkdir(parents=True)
        (folder.run(name) / "client.log").write_text(f"{name} {night}")
    folder.launch("same").mkdir(parents=True)
    (folder.launch("same") / "server.log").write_text(f"launch {night}")
    return folder


def contents(folder):
    files = (path for path in folder.path.rglob("*") if path.is_file())
    return {str(path.relative_to(folder.path)): path.read_bytes() for path in files}


def nights_by_load(folder):
    """Whose figures count. A record must go with its own files."""
    found = {}
    for name in folder.names():
        record = json.loads(folder.result(name).read_text())
        night = int(record["metrics"]["output_tokens_per_s"]) - 100
        assert (folder.run(name) / "client.log").read_text() == f"{name} {night}"
        found[record["settings"]["load"]["concurrency"]] = night
    return found


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("findings", "counts"), [([], 2), (["busy_gpu"], 1)])
def test_both_are_kept_and_the_later_valid_one_counts(tmp_path, backwards, findings, counts):
    sides = [measured(tmp_path / "a", [1, 2], 1)]
    sides.append(measured(tmp_path / "b", [2, 4], 2, findings=findings))
    source, target = sides[::-1] if backwards else sides
    theirs, ours = contents(source), contents(target)
    merged = merge_experiment(source, target)
    assert nights_by_load(target) == {1: 1, 2: counts, 4: 2}
    assert {*theirs.values(), *ours.values()} == set(contents(target).values())
    assert (contents(source), merged.added) == (theirs, 1)
    assert [each.theirs_counts for each in merged.overlaps] == [backwards == (counts == 2)]
    once = contents(target)
    assert (merge_experiment(source, target).added, contents(target)) == (0, once)


def test_a_kill_at_any_step_loses_nothing(tmp_path):
    source, pristine = measured(tmp_path / "a", [2, 4], 2), measured(tmp_path / "b", [1, 2], 1)
    ours = set(contents(pristine).values())
    for allowed in itertools.count():
        target = ExperimentFolder(shutil.copytree(pristine.path, tmp_path / f"try-{allowed}"))
        if not (child := os.fork()):
            steps = itertools.count()

            def dying(act, allowed=allowed, steps=steps):
                return lambda *a, **k: os._exit(9) if next(steps) == allowed else act(*a, **k)

            try:
                os.replace, os.rename, os.rmdir = map(dying, (os.replace, os.rename, os.rmdir))
                merge_experiment(source, target)
                os._exit(0)
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, 9) and ours <= set(contents(target).values())
        target.recover()
        assert nights_by_load(target).keys() >= {1, 2}
        merge_experiment(source, target)
        assert nights_by_load(target) == {1: 1, 2: 2, 4: 2}
        assert ours | set(contents(source).values()) <= set(contents(target).values())
        if code == 0:
            break
    assert allowed > 8


def test_a_corrupt_result_replaces_nothing_and_is_itself_replaced(tmp_path):
    source, target = measured(tmp_path / "a", [1, 2], 2), measured(tmp_path / "b", [1, 2], 1)
    one, two = sorted(source.names())
    source.result(one).write_text("{")
    target.result(two).write_text("{")
    assert merge_experiment(source, target).corrupt == [f"points/{one}.json"]
    assert nights_by_load(target) == {1: 1, 2: 2}


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(UsageError, match="newer infersweep"):
        refuse_unmergeable(measured(tmp_path, [1], 1, schema_version=99))


def test_a_renamed_experiment_is_told_where_its_points_lie(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    measured(Path("results"), [1, 2], 1)
    renamed = planned([1, 2, 4], "new name")
    results = gather(renamed, tmp_path / "results")
    command = "`infersweep merge results/exp --into 'new name'`"
    [hint] = takeover_hints(results.folder, renamed.targets)
    assert "exp has 2 results with the same ids" in hint and command in hint
    whys = map(Explainer(results).why_missing, renamed.targets)
    assert [command in why for why in whys] == [True, True, False]

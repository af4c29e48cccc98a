import json

import pytest

from infersweep.errors import UsageError
from infersweep.store.gather import gather_folder


def serve_run(**changes):
    run = {"model_id": "m", "max_concurrency": 2, "num_prompts": 10, "completed": 10}
    return run | {"duration": 2.0, "total_input_tokens": 1000, "total_output_tokens": 200} | changes


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_renamed_and_resaved_copy_adds_nothing(imports, fixtures, tmp_path, encoding):
    original = fixtures / "bench_serve.json"
    text = json.dumps(json.loads(original.read_text()), indent=4, sort_keys=True)
    (tmp_path / "copy.txt").write_text(text, encoding=encoding, newline="\r\n")
    imports(original)
    before = imports.points()
    assert statuses(imports(original, tmp_path / "copy.txt")) == ["present", "present"]
    assert imports.points() == before


def test_runs_with_the_same_settings_are_repeats_and_others_are_labelled(imports, saved):
    imports(saved([serve_run(), serve_run(duration=2.1), serve_run(max_concurrency=4)]))
    entries = gather_folder(imports.folder).points
    assert sorted((entry.labels["load.concurrency"], entry.repeat) for entry in entries) == [
        (2, 1),
        (2, 2),
        (4, 1),
    ]


def test_runs_with_other_lengths_are_not_taken_for_repeats(imports, saved):
    long = serve_run(total_input_tokens=80_000)
    outcomes = imports(saved([serve_run(), long, long | {"duration": 3}]))
    assert [(o.record.settings["load"].get("workload"), o.record.repeat) for o in outcomes] == [
        (None, 1),
        ("about 8000 tokens in, 20 out", 1),
        ("about 8000 tokens in, 20 out", 2),
    ]


def test_each_variant_counts_its_own_repeats(imports, saved):
    imports(saved(serve_run()), variant="old")
    point = imports.one(saved(serve_run(duration=1)), variant="new")
    assert (point["variant"], point["repeat"]) == ("new", 1)


def test_importing_again_with_set_corrects_the_point_and_never_doubles_it(imports, saved):
    file = saved(serve_run())
    imports(file, sets=["hardware=h100", "server.model=other"])
    assert statuses(imports(file, sets=["server.tensor_parallel=4"])) == ["updated"]
    assert statuses(imports(file)) == ["present"]
    (point,) = imports.points()
    assert point["settings"]["hardware"] == "h100"
    assert point["provenance"]["gpu_count"] == 4
    assert any("server.model is m" in note for note in point["imported"]["notes"])


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("load.concurency=3", "did you mean load.concurrency"),
        ("load.concurrency=many", "valid integer"),
        ("load.input_tokens={min: 9, max: 3}", "above max"),
        ("repeats=3", "unknown key"),
    ],
)
def test_a_bad_set_is_refused(imports, saved, assignment, message):
    with pytest.raises(UsageError, match=message):
        imports(saved(serve_run()), sets=[assignment])


def test_a_broken_line_or_file_hides_no_other(imports, tmp_path):
    folder = tmp_path / "old"
    folder.mkdir()
    lines = [json.dumps(serve_run(duration=seconds)) for seconds in (1, 2, 3)]
    (folder / "a.jsonl").write_text(f"{lines[0]}\n\n{lines[1][:40]}\n{lines[2]}\n")
    (folder / "b.json").write_text("")
    (folder / "c.json").write_text(json.dumps(serve_run(duration="long")))
    (folder / "d.json").write_text('{"greeting": 1}')
    (folder / "e.json").write_text("rate,ttft\n1,2\n")
    outcomes = imports(folder, tmp_path / "absent.json")
    assert len(imports.points()) == 2
    problems = [outcome.problem for outcome in outcomes if outcome.problem]
    causes = ["not valid JSON", "empty", "duration is not", "not a result", "not JSON", "No such"]
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


def test_no_secret_is_stored(imports, fixtures, saved):
    secret = "sk-do-not-store"
    sglang = json.loads((fixtures / "sglang.jsonl").read_text())
    sglang |= {"server_info": {"api_key": secret}, "completed": 7}
    sglang["errors"][0] = f"401 for Bearer {secret}"
    aiperf = json.loads((fixtures / "profile_export_aiperf.json").read_text())
    aiperf["input_config"]["endpoint"] |= {"api_key": secret, "urls": [f"http://u:{secret}@h"]}
    imports(saved([sglang, aiperf]), sets=[f"server.env.HF_TOKEN={secret}"])
    assert len(imports.points()) == 2
    files = [file for file in imports.folder.rglob("*") if file.is_file()]
    assert not any(secret.encode() in file.read_bytes() for file in files)


def test_a_measured_experiment_takes_no_imported_points(imports, saved):
    imports.folder.mkdir(parents=True)
    (imports.folder / "plan.json").write_text("{}")
    with pytest.raises(UsageError, match="--name"):
        imports(saved(serve_run()))

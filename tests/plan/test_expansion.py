from pathlib import Path

import pytest

from infersweep.config.document import read_table
from infersweep.config.overrides import from_options
from infersweep.config.site import read_site
from infersweep.errors import UsageError
from infersweep.plan.expand import expand, read_experiment
from support.experiments import experiment
from support.needs import ROOT


def labels(text):
    return [dict(target.labels) for target in experiment(text).targets]


def test_axes_are_crossed_and_exclusions_left_out():
    assert labels("""
        server: {engine: sim}
        sweep:
          load.concurrency: [1, "64"]
          shape:
            - {load.input_tokens: 128, load.output_tokens: 2048}
            - {load.input_tokens: {min: 1, max: 2}, load.output_tokens: 128}
        exclude: [{load.concurrency: 64, load.input_tokens: 128}]
    """) == [
        {"load.concurrency": 1, "load.input_tokens": 128, "load.output_tokens": 2048},
        {"load.concurrency": 1, "load.input_tokens": "1-2", "load.output_tokens": 128},
        {"load.concurrency": 64, "load.input_tokens": "1-2", "load.output_tokens": 128},
    ]


def test_a_named_row_may_hold_a_sweep():
    assert labels("""
        server: {engine: sim}
        sweep:
          model:
            small: {server.model: s, sweep: {server.tensor_parallel: [1, 2]}}
            large: {server.model: l}
    """) == [
        {"model": "small", "server.tensor_parallel": 1},
        {"model": "small", "server.tensor_parallel": 2},
        {"model": "large"},
    ]


def test_exclude_matches_variants_rows_and_defaults():
    made = experiment("""
        server: {engine: sim}
        variants: {a: {}, b: {server.build: b}}
        sweep: {api: {plain: {}, chat: {load.endpoint: chat}}}
        exclude: [{variant: b, load.endpoint: completions}, {variant: a, api: chat}]
    """)
    assert [(t.variant, t.labels["api"]) for t in made.targets] == [("a", "plain"), ("b", "chat")]


def test_mappings_merge_lists_replace_and_unset_removes():
    made = experiment("""
        server: {engine: sim, args: {a: 1, b: [1, 2], c: 3}, config: {k: 1}}
        load: {concurrency: 2, rounds: 5}
        variants:
          v: {server.args: {b: [9], c: !unset }, server.config.k: null, load.duration_s: 3}
    """)
    settings = made.targets[0].settings
    assert (settings.server.args, settings.server.config) == ({"a": 1, "b": [9]}, {"k": None})
    assert (settings.load.rounds, settings.load.duration_s) == (None, 3)


def test_precedence_and_paths_relative_to_the_file_that_names_them(tmp_path, monkeypatch):
    (tmp_path / "config/experiments").mkdir(parents=True)
    (tmp_path / "config/config.yaml").write_text("hardware: site\nslurm: {account: a, qos: q}")
    (tmp_path / "config/experiments/near.txt").touch()
    (tmp_path / "typed.txt").touch()
    (file := tmp_path / "config/experiments/e.yaml").write_text("""
        slurm: {account: b}
        server: {engine: sim, build: file, args: {x: {file: near.txt}}}
        variants: {v: {server.build: variant, server.model: variant}}
        sweep: {load.seed: [1, 2], load.concurrency: [1, 2]}
    """)
    monkeypatch.chdir(tmp_path)
    sets = ["server.build=typed", "server.args.y={file: typed.txt}", "load.seed=7", "repeats=2"]
    options = from_options("--set", sets), from_options("--sweep", ["load.concurrency=3,4"])
    targets = expand(read_table(file), file, read_site(), *options).targets

    assert [(*t.labels.values(), t.repeat) for t in targets] == [
        (7, 3, 1),
        (7, 3, 2),
        (7, 4, 1),
        (7, 4, 2),
    ]
    settings = targets[0].settings
    assert (settings.hardware, settings.slurm.account, settings.slurm.qos) == ("site", "b", "q")
    assert (settings.server.build, settings.server.model) == ("typed", "variant")
    assert settings.server.args["x"].file == tmp_path / "config/experiments/near.txt"
    assert settings.server.args["y"].file == tmp_path / "typed.txt"


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("ray-throughput", 14),
        ("frontend-sweep", 72),
        ("disaggregated", 6),
        ("speculation-ab", 20),
        ("container-throughput", 24),
    ],
)
def test_the_examples_plan(name, points):
    made = read_experiment(ROOT / f"config/experiments/{name}.yaml", read_site(Path("/nowhere")))
    assert sum(target.category == "points" for target in made.targets) == points


@pytest.mark.parametrize("key", ["compare", "tune"])
def test_a_metric_of_a_class_that_the_mix_lacks_is_refused(key):
    written = {
        "server": {"engine": "sim"},
        "load": {"mix": {"chat": {"weight": 1}, "code": {"weight": 1}}},
        "sweep": {"load.concurrency": [1, 2]},
        key: {"metric": "mix.caht.ttft_ms.p99"},
    }
    if key == "tune":
        written[key]["budget"] = {"launches": 4}
    with pytest.raises(UsageError, match=f"{key}.metric: no class 'caht'; the classes are chat"):
        experiment(written)

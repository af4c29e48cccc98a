"""The commands, flags and exit codes of release 1."""

import json

import pytest

from support.needs import ROOT
from support.release_1 import flags_in, frozen, shut_in

COMMANDS = frozen("commands")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_keeps_its_flags(tmp_path, command):
    shown = flags_in(shut_in(tmp_path).run(*command.split(), "--help"))
    assert {flag: shown.get(flag) for flag in COMMANDS[command]} == COMMANDS[command]


@pytest.mark.parametrize(
    ("command", "code", "printed"),
    [
        ("--version", 0, "infersweep "),
        ("status failed", 0, "1 failed"),
        ("status online --set load.seed=1 --sweep load.concurrency=2", 0, "4 missing"),
        ("run demo --dry-run", 0, "--max-num-seqs"),
        ("cancel --results results", 0, "Nothing is running"),
        ("schema --markdown", 0, "`ignore_eos`"),
        ("stage check", 0, ""),
        ("run online --set load.concurency=1", 2, "concurency"),
        ("run online --no-such-flag", 2, "--no-such-flag"),
        ("status no-such-experiment", 2, "no-such-experiment"),
        ("import config/dvc-curves.json", 2, "dvc-curves.json"),
        ("init .", 2, "Snakefile"),
        ("compare results/online config", 2, "config"),
        ("report gated", 3, "after"),
    ],
)
def test_exit_codes(old_project, command, code, printed):
    assert printed in old_project.run("infersweep", *command.split(), code=code)


def test_compare_exits_with_3_on_the_verdicts_that_it_is_given(old_project):
    compare = ("infersweep", "compare", "results/gated", "results/gated", "--json")
    options = ("--metric", "ttft_ms.p50", "--threshold", "0.5")
    passed = json.loads(old_project.run(*compare, *options))
    assert {"simulated", "imported", "verdicts", "gate", "notes", "unmatched", "comparisons"} <= {
        *passed
    }
    assert passed["gate"]["passed"]
    verdict = passed["verdicts"]["gated/after"]
    failed = json.loads(old_project.run(*compare, *options, "--fail-on", verdict, code=3))
    assert not failed["gate"]["passed"]


def test_convert_prints_an_experiment(tmp_path):
    config = ROOT / "tests/fixtures/foreign/trtllm_job.yaml"
    assert "engine: trtllm" in shut_in(tmp_path).run("infersweep", "convert", config)


def test_init_makes_what_it_made(tmp_path):
    shut_in(tmp_path).run("infersweep", "init", "new")
    made = ("Snakefile", "dvc.yaml", ".dvc/config", ".git", "config/config.yaml")
    profiles = [f"profiles/{name}/profile.yaml" for name in ("local", "slurm", "ray")]
    assert [name for name in (*made, *profiles) if not (tmp_path / "new" / name).exists()] == []

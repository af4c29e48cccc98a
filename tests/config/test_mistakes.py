import pytest

from infersweep.config.cluster import slurm_minutes
from infersweep.config.passthrough import as_flags
from infersweep.errors import UsageError
from support.experiments import experiment

SIM = "server: {engine: sim}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "test.yaml: this file is empty"),
        ("load: {}", "test.yaml: server: this key is required"),
        ("server: {engine: vlm}", "test.yaml:1: server.engine: expected sim, "),
        ("server: {engine: vlm}", "did you mean vllm?"),
        (SIM + "repeat: 3", "test.yaml:2: repeat: unknown key; did you mean repeats?"),
        (SIM + "concurrency: 3", "did you mean load.concurrency?"),
        (SIM + "load: {concurrency: [1, 2]}", "put them under `sweep`"),
        (SIM + "load: {concurrency: true}", "expected a number, not true"),
        (SIM + "load: {input_tokens: 0}", "test.yaml:2: load.input_tokens: should be greater"),
        (SIM + "load: {input_tokens: {min: 9, max: 2}}", "min (9) is above max (2)"),
        (SIM + "load: {requests: 2, rounds: 2}", "only one of requests and rounds"),
        (SIM + "load: {rate: 2}", "say how much to send"),
        (SIM + "load: {dataset: sharegtp}", "did you mean sharegpt?"),
        ("server: {engine: sim, max-num-seqs: 2}", "own flags go under `args`"),
        ("server: {engine: sim, runtime: {kind: dockr}}", "server.runtime.kind: expected"),
        ("server: {engine: sim, args: {a: {file: no.txt}}}", "can't read /nowhere/no.txt"),
        ("server: {engine: sim, args: {a-b: 1, a_b: 2}}", "a-b and a_b are one flag"),
        (SIM + "variants:\n  a: {}\n  b: {load.sed: 1}", "test.yaml:4: load.sed: unknown key"),
        (SIM + "variants: {plain: {}}\nbaseline: plan", "did you mean plain?"),
        (SIM + "sweep:\n  load.seed: [1, x]", "test.yaml:3: load.seed: should be a valid integer"),
        (SIM + "sweep: {load.seed: 4}", "expected a list of values"),
        (SIM + "sweep: {load.seed: []}", "expected a list of values"),
        (SIM + "sweep: {concurrency: [1]}", "did you mean load.concurrency?"),
        (SIM + "sweep: {load.seed: [1, '1']}", "are the same point"),
        (SIM + "sweep: {load.seed: [1], b: [{load.seed: 2}]}", "would override load.seed"),
        (SIM + "sweep: {load.requests: [1]}\nvariants: {a: {load.rounds: 2}}", "the variant a"),
        (SIM + "sweep: {load.seed: [1, 2]}\nexclude: [{load.sead: 1}]", "did you mean load.seed?"),
        (SIM + "sweep: {load.seed: [1]}\nexclude: [{load.seed: 1}]", "no point is left"),
        (SIM + "variants: {a: {}, b: {slurm.partition: p}}", "differ only in `slurm`"),
        (SIM + "variants: {a: {server.engin: !unset }}", "did you mean server.engine?"),
        (SIM + "load: {rate: inf, duration_s: 5}", "needs `requests` or `concurrency`"),
        (SIM + "sweep: {load.input_tokens: [1,024]}", "without thousands separators"),
        (SIM + "sweep: {load: {concurrency: [1]}}", "write this axis as load.concurrency"),
        (SIM + "load.concurrency: 8", "write `load: {concurrency: ...}`"),
        (SIM + "slo: {ttft_ms: 500}", "such as {p99: 500}"),
        ("server: {engine: vllm, args: {enforce-eager: yes}}", "write true or false"),
        (SIM + "repeats: 100001", "the limit is 100,000"),
        (SIM + "name: ../up", "can't name a folder"),
        (SIM + "format: 2", "test.yaml:2: format"),
        (SIM + "search: {over: load.concurrency, min: 1, max: 9}", "needs an `slo`"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(UsageError) as refusal:
        experiment(text or "{}")
    assert message in str(refusal.value)


def test_all_mistakes_come_at_once_and_each_once():
    with pytest.raises(UsageError) as refusal:
        experiment(SIM + "load: {sed: 1, rondz: 2}\nsweep: {load.concurrency: [1, 2, 3]}")
    assert len(str(refusal.value).splitlines()) == 2


def test_args_become_flags():
    args = {"a": True, "b": False, "c": "false", "d": [1, "x y"], "e": {"k": 0.5}, "-f": 1e3}
    expected = [
        "--a",
        "--no-b",
        "--c",
        "false",
        "--d",
        "1",
        "x y",
        "--e",
        '{"k":0.5}',
        "-f",
        "1000",
    ]
    assert as_flags(args) == expected


@pytest.mark.parametrize(
    ("time", "minutes"),
    [("90", 90), ("1:30", 2), ("12:00:00", 720), ("1-2", 1560), ("1-00:30", 1470)],
)
def test_slurm_times_read_as_sbatch_reads_them(time, minutes):
    assert slurm_minutes(time) == minutes

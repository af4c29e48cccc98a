import hashlib

import pytest

from support.experiments import experiment

BASE = """
hardware: h100
server: {engine: vllm, model: m, args: {max-num-seqs: 64, dtype: half}, env: {A: 1}}
load: {concurrency: 4, requests: 8}
"""


def name(text, **options):
    return experiment(text, **options).targets[0].name


def changed(override):
    return name(f"{BASE}variants: {{v: {{{override}}}}}")


def test_an_id_is_the_hash_of_what_differs_from_the_defaults():
    canonical = (
        '{"hardware":"h100","load":{"concurrency":4,"input_tokens":128,"output_tokens":128,'
        '"requests":8},"repeat":1,"server":{"args":{"dtype":"half","max-num-seqs":"64"},'
        '"engine":"vllm","env":{"A":"1"},"model":"m"}}'
    )
    digest = hashlib.sha256(canonical.encode()).hexdigest()[:16]
    assert name(BASE) == f"vllm-c4-i128-o128-r1-{digest}"


@pytest.mark.parametrize(
    "override",
    [
        "server.args.max-num-seqs: '64'",
        "server.args: {max-num-seqs: !unset , max_num_seqs: 64.0}",
        "server.env.A: '1'",
        "load.concurrency: '4'",
        "load.rounds: 2",
        "load.input_tokens: {min: 128, max: 128}",
        "load.endpoint: completions, load.seed: 0, load.temperature: 0.0",
        "load.warmup: {rounds: 1, per: point}",
        "server.runtime: {kind: host}, server.tensor_parallel: 1",
        "server.port: 1234, server.ready_timeout_s: 5, load.request_timeout_s: 5",
        "server.env.HF_TOKEN: abcdef, server.args.api-key: abcdef, load.api_key_env: KEY",
        "slurm: {account: a, partition: p}, control.cooldown_s: 3, observe.gpu: false",
        "load.runtime: {kind: host}, load.max_error_rate: 0.5, server.args.dtype: [half]",
        "slo.ttft_ms.p99: 5, cost.gpu_hour: 2",
    ],
)
def test_the_id_ignores(override):
    assert changed(override) == name(BASE)


@pytest.mark.parametrize(
    "override",
    [
        "hardware: h200",
        "server.model: n",
        "server.args.max-num-seqs: 65",
        "server.args.enforce-eager: true",
        "server.env.A: null",
        "server.build: again",
        "server.env.ROUTING_KEY: prefix",
        "server.env.MAX_NUM_TOKEN: 131072",
        "server.runtime: {kind: venv, path: /v}",
        "server.runtime: {kind: docker, image: i}",
        "load.seed: 1",
        "load.warmup: 0",
        "load.extra_body.top_p: 0.5",
        "observe.profilers: [perf]",
    ],
)
def test_the_id_follows(override):
    assert changed(override) != name(BASE)


def test_a_secret_alone_in_its_section_changes_no_id():
    bare = "server: {engine: vllm, model: m%s}"
    assert name(bare % ", args: {api-key: abcdef}, env: {HF_TOKEN: abcdef}") == name(bare % "")


def test_a_secret_in_a_shell_line_hides_nothing_else_of_it():
    def shell(token, size):
        line = f"HF_TOKEN={token} serve --api-key '{token}' --size {size}"
        return experiment({"server": {"engine": "command", "command": ["sh", "-c", line]}}).targets[
            0
        ]

    assert shell("secret", 1).id == shell("hidden", 1).id != shell("secret", 2).id
    assert "secret" not in str(shell("secret", 1).identity)


def test_a_version_counts_as_it_was_written():
    assert changed("server.build: 1.1") != changed("server.build: 1.10")
    assert changed("load.warmup: 0") == changed("load.warmup.rounds: 0")


def test_an_unlimited_rate_sends_all_at_once():
    sim = "server: {engine: sim}\nload: "
    assert name(sim + "{rate: inf, requests: 50}") == name(sim + "{concurrency: 50, rounds: 1}")


def test_what_else_is_swept_renames_nothing():
    swept = experiment(BASE + "sweep: {load.seed: [0, 1], load.concurrency: [2, 4]}\nrepeats: 3")
    assert name(BASE) in [target.name for target in swept.targets]
    assert len({target.id for target in swept.targets}) == 12


def test_the_second_of_two_alike_variants_is_numbered():
    first, second = experiment(BASE + "variants: {a: {}, b: {}}").targets
    assert (first.name, second.identity["twin"]) == (name(BASE), 2)
    assert second.id != first.id


@pytest.mark.parametrize(
    "text",
    [
        "server: {engine: sim}\nload: {dataset: %s}",
        "server: {engine: command, command: [sh, {file: %s}]}",
        "server: {engine: vllm, config: {deep: [{file: %s}]}}",
        "server: {engine: vllm, runtime: {kind: venv, requirements: %s}}",
    ],
)
def test_a_file_counts_by_its_content_not_its_place(tmp_path, text):
    for file, content in (("a", "same"), ("b", "same"), ("c", "samf")):
        (tmp_path / file).write_text(content)
    a, b, c = (name(text % file, folder=tmp_path) for file in "abc")
    assert a == b != c


def test_a_search_probes_the_points_that_a_sweep_would_measure():
    load = "server: {engine: sim}\nload: {rounds: 3}\nslo: {ttft_ms: {p99: 9}}\n"
    [search] = experiment(load + "search: {over: load.concurrency, min: 1, max: 64}").targets
    assert search.probe(8.0).name == name(load + "sweep: {load.concurrency: [8]}")

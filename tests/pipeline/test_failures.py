"""What goes wrong is recorded with its cause, and stops nothing else."""

import json
import socket
from contextlib import suppress

import pytest

from support.project import QUICK, UNHURRIED, eventually
from support.sim import running_sim

RUN = ("infersweep", "run")
WORDS = QUICK["load"] | {"tokenizer": "words"}


def sim(**args):
    return {"engine": "sim", "args": QUICK["server"]["args"] | args}


def causes(project):
    return sorted((record["status"], record["kind"]) for record in project.records("failed"))


def test_a_server_that_exits_is_reported_with_its_log_and_stops_no_other(project):
    command = ["python", "-c", "import sys; print('CUDA out of memory'); sys.exit(3)", "{port}"]
    broken = {"server": {"engine": "command", "model": "m", "command": command}}
    variants = {"broken": broken, "good": {"server.engine": "sim"}}
    project.write({"load": WORDS, "variants": variants, "sweep": {"load.concurrency": [1, 2]}})

    output = project.run(*RUN, code=1)
    assert "exited with 3 before it was ready" in output
    assert "| CUDA out of memory" in output
    assert [record["variant"] for record in project.records()] == ["good", "good"]
    assert causes(project) == [("failed", "server_start")] * 2
    failure, folder = project.records("failed")[0], project.root / "results/exp"
    assert failure["cause"] == "memory"
    assert (folder / failure["log"]).read_text() == "CUDA out of memory\n"
    for told in (" ".join(output.split()), failure["error"], (folder / "summary.md").read_text()):
        assert "First cause: CUDA out of memory. Give the server more GPUs" in told
        assert "server.log" in told
    assert len(launches := project.launches()) == 2

    project.run(*RUN, "--skip-failed", code=1)
    assert project.launches() == launches


def test_a_server_that_dies_is_started_again_for_the_remaining_points(project):
    # Readiness takes one request and each point four, so it dies during the second point.
    project.write(server=sim(**{"exit-after": 7}), sweep={"load.seed": [1, 2, 3]})
    project.run(*RUN, code=1)
    assert sorted(record["settings"]["load"]["seed"] for record in project.records()) == [1, 3]
    assert causes(project) == [("failed", "server_died")]
    assert len(project.launches()) == 2

    project.run(*RUN)
    assert (len(project.files()), project.files("failed")) == (3, {})


def test_failures_in_a_row_skip_the_rest_of_their_group(project):
    project.write(
        server=sim(**{"max-model-len": 50}), sweep={"load.input_tokens": [100, 200, 8]}, repeats=2
    )
    project.run(*RUN, code=1)
    assert [status for status, _ in causes(project)] == ["failed"] * 2 + ["skipped"] * 4
    skipped = next(record for record in project.records("failed") if record["status"] == "skipped")
    assert "after 2 failures in a row" in skipped["error"]
    assert "the limit is 50" in skipped["error"]
    assert len(project.launches()) == 1

    project.run(*RUN, code=1)
    assert [record["repeat"] for record in project.records()] == [1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("control", "kind", "message"),
    [
        ({}, "server_hung", "the server hung"),
        ({"point_timeout_s": 8, "hang_timeout_s": 0}, "timeout", "not done within 8 s"),
    ],
)
def test_a_server_that_hangs_costs_one_point_and_is_replaced(project, control, kind, message):
    project.write(server=sim(**{"hang-after": 7}), sweep={"load.seed": [1, 2, 3]}, control=control)
    assert message in project.run(*RUN, code=1)
    assert (len(project.files()), causes(project)) == (2, [("failed", kind)])
    assert not project.processes()


@pytest.mark.slow
def test_a_search_goes_on_below_a_load_that_kills_the_server(project):
    # Readiness takes one request, and a probe one for each stream: a new server survives 5.
    load = {"input_tokens": 8, "output_tokens": 4, "rounds": 1, "warmup": 0}
    search = {"over": "load.concurrency", "min": 2, "max": 8, "tolerance": 0.01}
    slo = {"ttft_ms": {"max": 60_000}}
    project.write(
        server=sim(**{"exit-after": 6, "ttft-ms": 100, "tpot-ms": 50}),
        load=load,
        search=search,
        slo=slo,
    )
    project.run(*RUN)
    (found,) = project.records("searches")
    assert (found["best"], found["timed_out"]) == (5, [6]), found["unsettled"]

    launches = project.launches()
    project.run(*RUN)
    assert project.launches() == launches


@pytest.mark.slow
def test_a_point_with_errors_is_stored_as_invalid_and_named(project):
    project.write(server=sim(**{"reject-every": 2}))
    assert "1 INVALID point" in project.run(*RUN)
    status = project.status()
    assert (status["done"], status["invalid"]) == (1, 1)
    assert status["experiments"][0]["points"][0]["why"].startswith("errors: ")


@pytest.mark.slow
def test_the_occupant_of_a_port_is_refused_and_left_alone(project):
    with running_sim() as url:
        port = int(url.rpartition(":")[2])
        project.write(server=sim() | {"port": port})
        assert f"port {port} is taken" in project.run(*RUN, code=1)
        socket.create_connection(("127.0.0.1", port)).close()
    assert project.files() == {}


def test_no_secret_is_written_anywhere(project):
    script = "echo $HF_TOKEN $MY_KEY $2; exec python -m infersweep.launch.simulator --port $0"
    server = {
        "engine": "command",
        "model": "sim",
        "command": ["sh", "-c", script, "{port}", "--api-key", "sk-in-the-command"],
        "env": {"HF_TOKEN": "hf-in-the-file"},
    }
    project.variables["MY_KEY"] = "sk-in-the-environment"
    experiment = project.write(server=server, load=WORDS | {"api_key_env": "MY_KEY"})

    output = project.run(*RUN, "--dry-run") + project.run(*RUN)
    [log] = project.root.glob("results/exp/launches/*/server.log")
    assert log.read_text().startswith("[redacted] [redacted] [redacted]\n")
    written = [path for path in project.root.rglob("*") if path.is_file() and path != experiment]
    for content in (output.encode(), *(path.read_bytes() for path in written)):
        assert b"-in-the-" not in content


def test_a_result_from_a_newer_release_is_refused_and_left_alone(project):
    [point] = project.status()["experiments"][0]["points"]
    path = project.root / f"results/exp/points/{point['name']}.json"
    path.parent.mkdir(parents=True)
    path.write_text(newer := json.dumps({"schema_version": 99}))
    assert "newer infersweep" in project.run(*RUN, code=2)
    assert path.read_text() == newer


@pytest.mark.parametrize("command", [RUN, ("snakemake", "--profile", "local")])
def test_a_mistake_exits_2_before_anything_starts(project, command):
    project.write("server:\n  engine: sim\nload:\n  concurency: 4\n")
    output = project.run(*command, code=2)
    assert "exp.yaml:4: load.concurency: unknown key; did you mean concurrency?" in output
    assert not (project.root / "results").exists()


def test_a_missing_engine_is_named_before_anything_starts(project):
    (project.root / "empty/bin").mkdir(parents=True)
    runtime = {"kind": "venv", "path": str(project.root / "empty")}
    project.write(server={"engine": "vllm", "model": "m", "runtime": runtime}, load=WORDS)
    assert "vllm" in project.run(*RUN, code=2)
    assert "to mend" in project.run("infersweep", "doctor", code=1)
    assert project.launches() == []


def test_in_a_folder_one_bad_file_hides_no_other(project):
    (folder := project.root / "mine").mkdir()
    (folder / "bad.yaml").write_text("server: {engine: simm}")
    (folder / "good.yaml").write_text(json.dumps(QUICK))
    output = project.run(*RUN, "mine", "--dry-run", code=2)
    assert "mine/bad.yaml:1: server.engine" in output
    assert "good: 1 of 1 point to measure" in output


@pytest.mark.slow
def test_in_a_folder_an_experiment_that_cannot_be_prepared_holds_back_no_other(project):
    (folder := project.root / "mine").mkdir()
    (folder / "empty.jsonl").write_text('{"prompt": ""}\n')
    no_prompts = QUICK | {"load": {"dataset": "empty.jsonl", "requests": 4}}
    (folder / "bad.yaml").write_text(json.dumps(no_prompts))
    (folder / "absent.yaml").write_text("server: {engine: vllm, model: m}")
    (folder / "good.yaml").write_text(json.dumps(QUICK))
    output = project.run(*RUN, "mine", code=2)
    assert "bad is passed over" in output and "absent is passed over" in output
    assert len(project.files(name="good")) == 1

    project.run(*RUN, "mine/bad.yaml", "mine/good.yaml", "--set", "load.seed=5", code=2)
    assert len(project.files(name="good")) == 1


@pytest.mark.root
def test_a_full_disk_loses_no_point_and_the_same_command_finishes_once_there_is_room(project):
    (results := project.root / "results").mkdir()
    project.run("mount", "-t", "tmpfs", "-o", "size=64m", "small", results)
    try:
        project.write(UNHURRIED, sweep={"load.seed": list(range(12))})
        with project.running(*RUN) as driver:
            eventually(project.files)
            with suppress(OSError):
                (results / "ballast").write_bytes(bytes(64 << 20))
            assert driver.wait(200) == 1
        output, kept = (project.root / "running.log").read_text(), project.files()
        assert "No space left" in output
        assert "Traceback" not in output
        assert "make room" in project.run(*RUN, code=2)

        (results / "ballast").unlink()
        project.run(*RUN)
        assert (len(project.records()), project.files("failed")) == (12, {})
        assert kept.items() <= project.files().items()
    finally:
        project.run("umount", "--lazy", results)


OUTLIVES_ITS_ENGINE = """
import json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if body.get("max_tokens", 0) > 2:  # no probe of readiness
            Handler.is_dead = True
            print("torch.OutOfMemoryError: CUDA out of memory", flush=True)
        self.send_response(500 if self.is_dead else 200)
        self.end_headers()
        self.wfile.write(b"{}" if self.is_dead else b'{"choices": [{"text": "a"}]}')

Handler.is_dead = False
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.mark.slow
def test_a_process_that_outlives_its_engine_is_explained_by_its_log(project):
    (script := project.root / "server.py").write_text(OUTLIVES_ITS_ENGINE)
    server = {"engine": "command", "model": "m", "command": ["python", str(script), "{port}"]}
    project.write({"server": server | {"ready_timeout_s": 30}, "load": WORDS})
    project.run(*RUN, code=1)
    [failure] = project.records("failed")
    assert (failure["kind"], failure["cause"]) == ("no_success", "memory")
    assert failure["log"].endswith("server.log")

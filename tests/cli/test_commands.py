import hashlib
import sys

import pytest

from support.needs import ROOT
from support.project import QUICK, Project
from support.scripts import PYTHON_HEADER

RUN = ("infersweep", "run")


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def test_a_dry_run_shows_each_command_and_changes_nothing(project):
    before = snapshot(project.root)
    names = sorted(path.stem for path in (ROOT / "config/experiments").glob("*.yaml"))
    names.remove("ray-throughput")
    output = project.run(*RUN, *names, "--dry-run", "--profile", "slurm")
    output += project.run(*RUN, "ray-throughput", "--dry-run", "--profile", "ray")
    assert snapshot(project.root) == before
    for expected in (
        "vllm bench throughput --model meta-llama/Meta-Llama-3.1-8B-Instruct",
        "--attention-backend ROCM_ATTN",
        "python /app/vllm/benchmarks/benchmark_throughput.py",
        "--enable-chunked-prefill false",
        "--no-disable-hybrid-kv-cache-manager",
        "dynamo.frontend",
        "trtllm-serve disaggregated",
        "--segment=3",
        "max_batch_size: 256",
    ):
        assert expected in output


def test_a_server_that_is_set_up_for_one_load_is_not_searched_in_one_launch(project):
    server = {"engine": "trtllm", "model": "m", "mode": "gen_only", "roles": {"prefill": {}}}
    search = {"over": "load.concurrency", "min": 1, "max": 8}
    project.write(server=server, search=search, slo={"ttft_ms": {"p50": 9}})
    assert "a search needs `point`" in project.run(*RUN, "--dry-run", code=2)


def test_the_project_is_found_from_a_subfolder(project):
    project.configure(hardware="h100x1")
    below = Project(project.root / "config/experiments")
    assert below.status("exp.yaml") == project.status()


def test_init_overwrites_nothing(project):
    before = snapshot(project.root)
    assert "nothing was changed" in project.run("infersweep", "init", ".", code=2)
    assert snapshot(project.root) == before
    assert "in order" in project.run("infersweep", "doctor")


def test_two_experiments_may_not_share_a_name(project):
    project.write(name="other", experiment=QUICK | {"name": "exp"})
    assert "both named exp" in project.run("infersweep", "status", "exp", "other", code=2)


def test_planning_imports_nothing_heavy(project):
    heavy = {
        "pandas",
        "numpy",
        "pyarrow",
        "scipy",
        "altair",
        "httpx",
        "docker",
        "tokenizers",
        "ray",
    }
    show = "import sys, infersweep.cli.status_report, infersweep.pipeline.run; print(*sys.modules)"
    assert heavy & set(project.run(sys.executable, "-c", show).split()) == set()


@pytest.mark.slow
def test_a_search_finds_the_capacity_in_one_launch_and_reuses_its_probes(project):
    # Past 6 streams, requests queue for a whole reply of 1.5 s.
    server = {"engine": "sim", "args": {"max-num-seqs": 6, "tpot-ms": 50, "ttft-ms": 100}}
    load = {"input_tokens": 8, "output_tokens": 30, "rounds": 1, "warmup": 0}
    search = {"over": "load.concurrency", "min": 2, "max": 12, "tolerance": 0}
    project.write(server=server, load=load, search=search, slo={"ttft_ms": {"max": 1200}})
    project.run("snakemake", "--profile", "local")
    [summary], probes = project.records("searches"), project.files()
    assert (summary["best"], summary["at_limit"]) == (6, False)
    assert sorted(probe["point"] for probe in summary["probes"]) == sorted(probes)
    assert len(probes) <= 6
    assert len(launches := project.launches()) == 1

    project.write(server=server, load=load, search=search, slo={"ttft_ms": {"max": 1250}})
    project.run(*RUN)
    assert (project.files(), project.launches()) == (probes, launches)
    assert [summary["best"] for summary in project.records("searches")] == [6, 6]

    (project.root / f"results/exp/points/{next(iter(probes))}.json").unlink()
    project.run(*RUN)
    assert project.files().keys() == probes.keys()


@pytest.mark.slow
def test_an_engine_upgraded_in_place_makes_its_points_stale(project):
    env = project.root / "env"
    (env / "bin").mkdir(parents=True)
    (env / "bin/vllm").write_text(
        f"{PYTHON_HEADER}import os, sys\nport = sys.argv[sys.argv.index('--port') + 1]\n"
        "simulator = ['-m', 'infersweep.launch.simulator', '--model', 'm', '--port', port]\n"
        "os.execv(sys.executable, [sys.executable, *simulator])\n"
    )
    (env / "bin/vllm").chmod(0o755)

    def install(version):
        for old in env.glob("lib/*/site-packages/*"):
            old.rename(old.with_name(f"vllm-{version}.dist-info"))
        folder = env / f"lib/python3.11/site-packages/vllm-{version}.dist-info"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "METADATA").write_text(f"Name: vllm\nVersion: {version}\n")

    server = {"engine": "vllm", "model": "m", "runtime": {"kind": "venv", "path": str(env)}}
    project.write(server=server, load=QUICK["load"] | {"tokenizer": "words"})
    install("1.0")
    project.run(*RUN)
    install("2.0")
    reason = "the engine's version was 1.0, and is 2.0 here"
    assert reason in project.run(*RUN)
    assert reason in project.run("infersweep", "status")
    assert "was 1.0, and is 2.0" in (project.root / "results/exp/report.html").read_text()

    project.run(*RUN, "--redo", "stale")
    assert project.status()["stale"] == 0
    assert [record["provenance"]["engine_version"] for record in project.records()] == ["2.0"]


@pytest.mark.slow
def test_a_start_script_may_detach_its_server_which_still_ends_with_the_launch(project):
    script = project.root / "config/experiments/start.sh"
    script.write_text(
        'setsid nohup python -m infersweep.launch.simulator --port "$1" >log 2>&1 &\n'
    )
    command = ["bash", {"file": "start.sh"}, "{port}"]
    server = {"engine": "command", "model": "sim", "command": command, "detaches": True}
    project.write(server=server, load=QUICK["load"] | {"tokenizer": "words"})
    project.run(*RUN)
    [record] = project.records()
    assert (record["requests"]["succeeded"], record["simulated"]) == (4, True)
    assert project.processes() == []


@pytest.mark.slow
@pytest.mark.overnight
def test_a_probe_that_ran_out_of_time_is_not_paid_for_again(project):
    server = {"engine": "sim", "args": {"hang-after": 2}}  # readiness takes one request
    search = {"over": "load.concurrency", "min": 1, "max": 2}

    def launches_after(limit_s, ttft_ms, *options):
        control, slo = {"point_timeout_s": limit_s}, {"ttft_ms": {"p50": ttft_ms}}
        project.write(server=server, search=search, control=control, slo=slo)
        project.run(*RUN, *options)
        return len(project.launches())

    assert launches_after(1, 900) == 1
    assert launches_after(1, 800) == 1
    assert [(s["best"], s["timed_out"]) for s in project.records("searches")] == [(None, [1])] * 2
    assert launches_after(1, 800, "--redo", "all") == 2
    assert launches_after(1.5, 800) == 3


@pytest.mark.slow
def test_a_search_gives_no_answer_from_an_invalid_probe(project):
    search = {"over": "load.concurrency", "min": 8, "max": 16}  # more streams than requests
    project.write(search=search, slo={"ttft_ms": {"p50": 60_000}})
    assert "at 8: the probe is invalid" in project.run(*RUN, code=1)
    assert project.files("searches") == {}
    [probe] = project.files().values()

    project.run(*RUN, "--redo", "invalid", code=1)
    assert list(project.files().values()) != [probe]

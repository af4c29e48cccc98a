"""A TensorRT-LLM benchmark file on real Slurm, with stand-ins for the engine and for Pyxis."""

import json
import os
import subprocess

import pytest

from support.needs import ROOT

pytestmark = pytest.mark.slurm

MODEL = "vendor/tiny"
JOB = f"""
slurm: {{partition: gpu, job_time: 00:10:00, set_segment: false, numa_bind: true}}
benchmark:
  {{use_nv_sa_benchmark: true, multi_round: 3, concurrency_list: 2, input_length: 20,
    output_length: 4}}
hardware: {{gpus_per_node: 4, num_ctx_servers: 2, num_gen_servers: 2}}
environment: {{container_image: engine, model_path: {MODEL}, worker_env_var: NOTE='a;  $b'}}
worker_config: {{gen: {{tensor_parallel_size: 3, pipeline_parallel_size: 2}}, ctx: {{}}}}
"""
DYING_JOB = JOB.replace("NOTE=", "STAND_IN_DIES_ON=n3 NOTE=").replace("round: 3", "round: 500")


def run_folder(cluster, folder):
    (folder / "records").mkdir()
    env = cluster.env | {
        "PATH": f"{ROOT / 'tests/fixtures/foreign/stand-ins'}{os.pathsep}{cluster.env['PATH']}",
        "STAND_IN_RECORDS": str(folder / "records"),
        "STAND_IN_SRUN": "/usr/bin/srun",
        "STAND_IN_MODEL": MODEL,
        "UCX_TLS": "inherited",
    }
    argv = ["infersweep", "run", "jobs", "--profile", "slurm", "--set", "load.tokenizer=words"]
    return subprocess.run(
        cluster.command(argv),
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=550,
    )


def stored(folder, category):
    return [json.loads(file.read_text()) for file in folder.glob(f"results/{category}/*.json")]


def ranks_by_worker(records):
    workers = {}
    for record in sorted(records):
        rank, node, gpus, pmix_rank, transports, note, command = record.read_text().splitlines()
        assert (pmix_rank, transports, note) == (rank, "unset", "a;  $b")
        assert command.startswith(f"numactl -m 0,1 trtllm-serve {MODEL} --host ")
        workers.setdefault(command, []).append(f"{node}:{gpus}")
    return sorted(workers.values())


def test_a_folder_of_jobs_runs_across_nodes_and_a_dead_worker_is_named(request, tmp_path):
    jobs = {"sound": JOB, "dying": DYING_JOB, "unfilled": JOB.replace(MODEL, "<model_path>")}
    (tmp_path / "jobs").mkdir()
    for name, text in jobs.items():
        (tmp_path / "jobs" / f"{name}.yaml").write_text(text)

    done = run_folder(request.getfixturevalue("slurm_cluster"), tmp_path)

    assert done.returncode != 0
    assert "<model_path>" in done.stdout
    assert stored(tmp_path, "sound/points"), done.stdout
    (point,) = stored(tmp_path, "sound/points")
    assert (point["requests"]["succeeded"], point["provenance"]["gpu_count"]) == (12, 14)
    assert ranks_by_worker(tmp_path.glob(f"records/job{point['provenance']['job']}.*")) == [
        ["n1:0,1,2"] * 3 + ["n2:0,1,2"] * 3,
        ["n1:3"],
        ["n2:3"],
        ["n3:0,1,2"] * 3 + ["n4:0,1,2"] * 3,
    ]
    assert "--container-image=engine" in (tmp_path / "records/pyxis").read_text().split()
    (launch,) = tmp_path.glob("results/sound/launches/*")
    logs = {f"{name}.log" for name in ("prefill-0", "prefill-1", "decode-0", "decode-1", "router")}
    assert logs | {"decode.yaml", "placement.yaml"} <= {file.name for file in launch.iterdir()}

    (failure,) = stored(tmp_path, "dying/failed")
    assert "decode-1" in failure["error"]
    assert stored(tmp_path, "dying/points") == []

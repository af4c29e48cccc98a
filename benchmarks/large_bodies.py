"""Times the client on long agent sessions and on large images, with aiperf beside it.

    python benchmarks/large_bodies.py [--works sessions images] [--clients builtin aiperf]

It needs two cores, and exits with 1 if the built-in client misses a target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path

import psutil
from huggingface_hub import hf_hub_download
from race_clients import TOKENIZER, peer_program
from upload_server import TOKENS

from infersweep.config.load import Load
from infersweep.launch.endpoint import Endpoint, ask
from infersweep.load.builtin.client import BuiltinClient
from infersweep.load.builtin.feed import Feed
from infersweep.load.client import LoadJob
from infersweep.load.workloads.workload import Workload

STREAMS = {"sessions": 64, "images": 256}
ROUNDS = 4
MOST_ADDED_MS, MOST_GB, MOST_GROWTH = 1, 2, 10
_BLOCK, _FIRST_TOKENS, _TOKENS_PER_TURN = 64, 100_000, 1000
_IMAGE = {"width": 578, "height": 578}  # 1.0 MB as a PNG


def load_for(work, folder, streams):
    keys = {"endpoint": "chat", "concurrency": streams, "rounds": ROUNDS, "warmup": 0}
    if work == "images":
        return Load.model_validate(keys | {"images": _IMAGE, "output_tokens": TOKENS})
    lengths = [_FIRST_TOKENS + turn * _TOKENS_PER_TURN for turn in range(ROUNDS)]
    requests = [{"in": n, "out": TOKENS, "hash_ids": list(range(n // _BLOCK))} for n in lengths]
    session = json.dumps({"block_size": _BLOCK, "requests": requests})
    (file := folder / f"agents-{streams}.jsonl").write_text(f"{session}\n" * streams)
    return Load.model_validate(keys | {"dataset": str(file)})


def payloads(load):
    conversations = Workload(load, "words").measured()
    feed, is_last = Feed(conversations, load, Endpoint("", "model")), False
    while not is_last:
        batch, is_last = feed.take()
        yield from batch


def send(work, url, folder):
    """The built-in client's run, as a process of its own."""
    job = LoadJob(load_for(work, folder, STREAMS[work]), 1, "words", Endpoint(url, "model"), folder)
    with closing(BuiltinClient()) as client:
        metrics = client.run(job).metrics
    said = {"ttft_ms": metrics.ttft_ms.mean, "upload_ms": metrics.distribution("upload_ms").mean}
    (folder / "builtin.json").write_text(json.dumps(said))


def aiperf_command(work, url, folder):
    """It is given the very bodies that the built-in client sends; of the images, one round's."""
    streams, file = STREAMS[work], folder / "inputs.json"
    with file.open("wb") as out:
        for payload in islice(payloads(load_for(work, folder, streams)), streams):
            bodies = chain([payload.body], (step.body_in(payload.shared) for step in payload.later))
            opening = b"," if payload.index else b'{"data":['
            session = b'{"session_id":"%d","payloads":[%b]}' % (payload.index, b",".join(bodies))
            out.write(opening + session)
        out.write(b"]}")
    return [
        *(peer_program("aiperf"), "profile", "--model", "model", "--url", url),
        *(
            "--tokenizer",
            Path(hf_hub_download(TOKENIZER, "tokenizer.json", local_files_only=True)).parent,
        ),
        *("--endpoint-type", "chat", "--streaming", "--use-server-token-count"),
        *("--custom-dataset-type", "inputs_json", "--input-file", file),
        *("--concurrency", streams, "--request-count", streams * ROUNDS, "--artifact-dir", folder),
        *("--ui", "none", "--no-gpu-telemetry", "--no-server-metrics"),
    ]


def peak_gb(argv, cpu, folder):
    """Runs the command. The memory is that of all its processes together."""
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env.pop("HF_HUB_OFFLINE", None)  # with it, aiperf takes a tokenizer's folder for a name
    argv, peak = ["taskset", "-c", *map(str, [cpu, *argv])], 0
    with (folder / "log").open("w") as log:
        process = psutil.Popen(argv, cwd=folder, env=env, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.5)  # listing processes takes time from the server's core
    if process.returncode:
        raise SystemExit(f"{argv[3]} failed:\n{(folder / 'log').read_text()[-3000:]}")
    return peak / 1e9


def race(work, client, url, cpu, folder):
    if client == "builtin":
        gb = peak_gb([sys.executable, Path(__file__).absolute(), "--send", work, url], cpu, folder)
        said = json.loads((folder / "builtin.json").read_text())
    else:
        gb = peak_gb(aiperf_command(work, url, folder), cpu, folder)
        exported = json.loads((folder / "profile_export_aiperf.json").read_text())
        said = {"ttft_ms": exported["time_to_first_token"]["avg"]}
    truth = json.loads(ask(f"{url}/truth", None, {}, 10)[1])
    added_ms = said["ttft_ms"] - truth["ttft_ms"]
    recorded = f"{said['upload_ms']:.2f}" if "upload_ms" in said else ""
    cells = truth["requests"], f"{added_ms:.2f}", f"{truth['upload_ms']:.2f}", recorded, f"{gb:.2f}"
    print("|", " | ".join(map(str, [work, client, *cells])), "|", flush=True)
    is_whole = truth["requests"] == STREAMS[work] * ROUNDS
    return client != "builtin" or (is_whole and added_ms <= MOST_ADDED_MS and gb < MOST_GB)


def preparing_s(sessions, folder):
    """From the file to every payload, with nothing cached."""
    load, began = load_for("sessions", folder, sessions), time.process_time()
    sum(1 for _ in payloads(load))
    return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--works", nargs="*", choices=list(STREAMS), default=list(STREAMS))
    parser.add_argument(
        "--clients", nargs="+", choices=["builtin", "aiperf"], default=["builtin", "aiperf"]
    )
    parser.add_argument("--send", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.send:
        return send(*options.send, Path.cwd())
    client_cpu, server_cpu, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {server_cpu})
    argv, met = [sys.executable, Path(__file__).with_name("upload_server.py")], []
    with (
        tempfile.TemporaryDirectory() as top,
        subprocess.Popen(argv, stdout=subprocess.PIPE) as server,
    ):
        try:
            url, folder = f"http://127.0.0.1:{int(server.stdout.readline())}", Path(top)
            os.environ["INFERSWEEP_CACHE"] = top
            if "builtin" in options.clients:
                few, many = preparing_s(64, folder), preparing_s(640, folder)
                print(
                    f"Preparing 64 sessions took {few:.2f} s, and 640 {many / few:.1f} times that."
                )
                met.append(many <= MOST_GROWTH * few)
            print("| work | client | requests | added ms | upload ms | recorded upload ms | GB |")
            print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
            for client in options.clients:
                met += [race(work, client, url, client_cpu, folder) for work in options.works]
        finally:
            server.kill()
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())

"""How long a server idles between two points, under infersweep and `vllm bench sweep serve`.

    python benchmarks/idle_gap.py

Both sweep the same simulated server, which notes when each request begins and ends.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from infersweep.launch.ports import free_ports
from support.needs import MODEL, real_env
from support.project import new_project

# A point is told from the next by the length of its replies.
LENGTHS = (8, 9, 10, 11)
INPUT_TOKENS, CONCURRENCY, REQUESTS = 512, 8, 64


def serve(port, log):
    import asyncio

    from infersweep.simulator import options, wire, worker

    simulated = worker.SimWorker(options.parse(["--model", MODEL]))

    async def handle(exchange):
        began = time.monotonic()
        await simulated.handle(exchange)
        if exchange.path in worker.API_PATHS:
            with log.open("a") as file:
                print(json.loads(exchange.body)["max_tokens"], began, time.monotonic(), file=file)

    async def both():
        await asyncio.gather(simulated.batcher.run(), wire.listen("127.0.0.1", port, handle))

    asyncio.run(both())


def gaps(log):
    rows = [list(map(float, line.split())) for line in log.read_text().splitlines()]
    points = [[row for row in rows if row[0] == length] for length in LENGTHS]
    assert all(len(point) >= REQUESTS for point in points), f"a point is missing in {log}"
    return [
        min(row[1] for row in later) - max(row[2] for row in earlier)
        for earlier, later in pairwise(points)
    ]


def server_command(port, log):
    return [sys.executable, __file__, "--serve", str(log), "--port", str(port)]


def ours(folder):
    project, log = new_project(folder / "project"), folder / "ours.log"
    load = {"input_tokens": INPUT_TOKENS, "concurrency": CONCURRENCY, "requests": REQUESTS}
    project.write(
        server={"engine": "command", "model": MODEL, "command": server_command("{port}", log)},
        load=load | {"warmup": 0},
        sweep={"load.output_tokens": LENGTHS},
    )
    project.run("infersweep", "run")
    return gaps(log)


def theirs(folder):
    vllm, log, [port] = real_env("vllm-client") / "bin/vllm", folder / "theirs.log", free_ports(1)
    bench = [vllm, "bench", "serve", "--model", MODEL, "--port", port, "--backend", "openai"]
    bench += ["--dataset-name", "random", "--random-input-len", INPUT_TOKENS, "--ignore-eos"]
    bench += ["--num-prompts", REQUESTS, "--max-concurrency", CONCURRENCY]
    points = folder / "points.json"
    points.write_text(json.dumps([{"random_output_len": length} for length in LENGTHS]))
    sweep = [vllm, "bench", "sweep", "serve", "--bench-params", points, "--num-runs", "1"]
    sweep += ["--serve-cmd", shlex.join([*server_command(port, log), "--host", "127.0.0.1"])]
    sweep += ["--bench-cmd", shlex.join(map(str, bench)), "--after-bench-cmd", "true"]
    env = os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"}
    subprocess.run([*sweep, "--output-dir", folder / "out"], env=env, stdout=sys.stderr, check=True)
    return gaps(log)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--alone", action="store_true", help="leave vLLM out")
    for inner, kind in (("--serve", Path), ("--port", int), ("--host", str)):
        parser.add_argument(inner, type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.port, options.serve)
    racers = {"infersweep": ours} | ({} if options.alone else {"vllm bench sweep serve": theirs})
    with tempfile.TemporaryDirectory() as folder:
        found = {name: race(Path(folder)) for name, race in racers.items()}
    print("| tool | idle between points, median | longest |\n| --- | --- | --- |")
    for name, seconds in found.items():
        print(f"| {name} | {statistics.median(seconds):.2f} s | {max(seconds):.2f} s |")
    return None


if __name__ == "__main__":
    main()

"""Races the built-in client against other load clients, on a server that knows the true times.

    python benchmarks/client_race.py [--rows 32,512] [--clients builtin,vllm-rs] [--runs 3]

It needs a C compiler and two idle cores. The other clients come from the environments
`vllm-client`, `sglang-client` and `aiperf` under INFERSWEEP_TEST_ENVS (default: .envs), and run in
a network namespace that has loopback only. Exits with 1 unless every target was shown to be met.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from race_clients import INPUT_TOKENS, PEERS, TOKENIZER, Figures, Lap, peer_program, run_client

HERE = Path(__file__).resolve().parent
CLIENTS = ("builtin", *PEERS)
Verdicts = list[tuple[str, str, bool | None]]  # target, figure, met


@dataclass(frozen=True)
class Row:
    title: str
    lap: Lap
    ttft_ms: int
    itl_ms: int
    clients: tuple[str, ...] = ("builtin",)
    hogs: int = 0  # busy processes on the client's core


ROWS = {
    "32": Row("32 streams, 10 ms a token", Lap(32, 128, 32), 50, 10, CLIENTS),
    "512": Row("512 streams, 10 ms a token, 256 tokens", Lap(512, 1536, 256), 50, 10, CLIENTS),
    "4096": Row(
        "4,096 streams, 40 ms a token, 32,768 requests", Lap(4096, 32768, 32), 200, 40, CLIENTS[:2]
    ),
    "shared": Row(
        "4,096 streams, 60 ms a token, a third of a core", Lap(4096, 12288, 128), 200, 60, hogs=2
    ),
    "short": Row(
        "the same, with 32 tokens and 32,768 requests", Lap(4096, 32768, 32), 200, 60, hogs=2
    ),
    "rate": Row("1,000 requests/s, open loop", Lap(None, 5000, 16, rate=1000), 50, 10),
    "starved": Row("512 streams, starved of CPU", Lap(512, 1024, 64), 50, 10, hogs=12),
    "memory": Row("2 million more chunks", Lap(16, 2048, 1280), 1, 0),
}
_FEWER_TOKENS = 256  # the memory row's other run


@contextmanager
def running(argv: list[str], cpu: int) -> Iterator[None]:
    with subprocess.Popen(["taskset", "-c", str(cpu), *argv]) as process:
        try:
            yield
        finally:
            process.kill()


def truth(url: str) -> Any:
    """What the metronome really did since it was last asked."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(100):
        try:
            return json.load(direct.open(f"{url}/truth", timeout=30))
        except OSError:
            time.sleep(0.05)
    raise SystemExit("the metronome did not start")


def race_once(row: Row, client: str, metronome: Path, cpus: list[int]) -> Figures:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, lap = f"http://127.0.0.1:{port}", row.lap
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = [str(metronome), str(port), str(row.ttft_ms), str(row.itl_ms)]
        stack.enter_context(running(server, cpus[0]))
        truth(url)
        for _ in range(row.hogs):
            stack.enter_context(running(["sh", "-c", "while :; do :; done"], cpus[1]))
        figures = run_client(client, lap, url, cpus[1], folder)
        true, gaps = map(truth(url).get, ("ttft_ms", "itl_ms"))
    figures["true_ttft_ms"], figures["true_itl_ms"] = true["mean"], gaps["p50"]
    figures["added_ms"] = figures["ttft_mean_ms"] - true["mean"]
    figures["added_p99_ms"] = figures["ttft_p99_ms"] - true["p99"]
    if lap.streams and row.itl_ms:
        request_s = (row.ttft_ms + (lap.output_tokens - 1) * row.itl_ms) / 1e3
        possible = lap.streams * lap.output_tokens / request_s
        figures["of_possible"] = figures["output_tokens_per_s"] / possible
    return figures


def race(name: str, client: str, runs: int, metronome: Path, cpus: list[int]) -> Figures:
    """The median of each figure; of failures, the most."""
    row, laps = ROWS[name], []
    for run in range(runs):
        figures = race_once(row, client, metronome, cpus)
        if name == "memory":
            shorter = replace(row, lap=replace(row.lap, output_tokens=_FEWER_TOKENS))
            grown_mb = figures["peak_mb"] - race_once(shorter, client, metronome, cpus)["peak_mb"]
            chunks = row.lap.requests * (row.lap.output_tokens - _FEWER_TOKENS)
            figures["bytes_per_chunk"] = grown_mb * 1e6 / chunks
        shown = " ".join(f"{key}={value:.5g}" for key, value in figures.items())
        print(f"{name}, {client}, run {run + 1}: {shown}", file=sys.stderr, flush=True)
        laps.append(figures)
    medians = {key: statistics.median(lap[key] for lap in laps) for key in laps[0]}
    return medians | {"failed": max(lap["failed"] for lap in laps)}


def verdicts(name: str, ours: Figures, rust: Figures | None) -> Verdicts:
    def at_most(target: str, key: str, limit: float, form: str) -> tuple[str, str, bool]:
        return target, form.format(ours[key]), abs(ours[key]) <= limit

    def tenth() -> tuple[str, str, bool | None]:
        target = "adds ≤ 1/10 of what vllm-rs adds"
        if rust is None:
            return target, "vllm-rs was not run", None
        form = f"{{:.2f}} ms against {rust['added_ms']:.1f} ms"
        return at_most(target, "added_ms", rust["added_ms"] / 10, form)

    def right(or_withheld: bool = False) -> Verdicts:
        itl_off = ours["itl_p50_ms"] / ours["true_itl_ms"] - 1
        # Where it only has to be right or withheld, right is what it is for every figure: 5%.
        ttft_ms = ROWS[name].ttft_ms / 20 if or_withheld else 1
        checks = [
            ("ttft", f"mean TTFT within {ttft_ms:g} ms", f"{ours['added_ms']:+.2f} ms"),
            ("itl", "median ITL within 5%", f"{itl_off:+.2%}"),
        ]
        is_near = {"ttft": abs(ours["added_ms"]) <= ttft_ms, "itl": abs(itl_off) <= 0.05}
        found: Verdicts = []
        for key, target, figure in checks:
            trusted = ours[f"{key}_trusted"] >= 0.5
            met = is_near[key] if trusted else or_withheld
            target += ", or withheld" if or_withheld else ", and trusted"
            found.append((target, f"{figure}, {'trusted' if trusted else 'withheld'}", met))
        return found

    healthy = at_most("no figure is withheld", "withheld", 0, "{:.0f} withheld")
    targets: dict[str, Callable[[], Verdicts]] = {
        "32": lambda: [
            at_most("adds ≤ 0.3 ms to mean TTFT", "added_ms", 0.3, "{:.2f} ms"),
            healthy,
        ],
        "512": lambda: [
            at_most("adds ≤ 1 ms to mean TTFT", "added_ms", 1, "{:.2f} ms"),
            tenth(),
            at_most("p99 within 5 ms", "added_p99_ms", 5, "{:.2f} ms"),
            (
                "≥ 99% of the possible throughput",
                f"{ours['of_possible']:.2%}",
                ours["of_possible"] >= 0.99,
            ),
            healthy,
        ],
        "4096": lambda: [
            at_most("none fails", "failed", 0, "{:.0f} failed"),
            tenth(),
            at_most("under 500 MB", "peak_mb", 500, "{:.0f} MB"),
            *right(),
        ],
        "shared": right,
        "short": right,
        "rate": lambda: [
            at_most("p99 of the send lag ≤ 2 ms", "send_lag_p99_ms", 2, "{:.2f} ms"),
            healthy,
        ],
        "starved": lambda: right(or_withheld=True),
        "memory": lambda: [at_most("≤ 16 bytes a chunk", "bytes_per_chunk", 16, "{:.1f} bytes")],
    }
    return targets[name]()


def print_tables(results: dict[str, dict[str, Figures]]) -> bool:
    """True if every target was met."""
    print("| load | client | added to mean TTFT | to p99 | throughput / possible | failed |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for name, by_client in results.items():
        for client, got in by_client.items() if len(ROWS[name].clients) > 1 else ():
            print(
                f"| {ROWS[name].title} | {client} | {got['added_ms']:,.2f} ms | "
                f"{got['added_p99_ms']:,.2f} ms | {got['of_possible']:.3f} | {got['failed']:.0f} |"
            )
    print("\n| load | target | built-in client | met |\n| --- | --- | --- | --- |")
    all_met = True
    for name, by_client in results.items():
        if ours := by_client.get("builtin"):
            for target, figure, met in verdicts(name, ours, by_client.get("vllm-rs")):
                word = {True: "yes", False: "**no**", None: "unknown"}[met]
                print(f"| {ROWS[name].title} | {target} | {figure} | {word} |")
                all_met &= bool(met)
    return all_met


def leave_the_network() -> None:
    """Some of the other clients listen on every interface, or call out."""
    if Path("/proc/net/route").read_text().count("\n") <= 1:
        return
    from huggingface_hub import snapshot_download

    snapshot_download(TOKENIZER, allow_patterns=["*.json", "*.txt"])
    as_root = [] if os.geteuid() == 0 else ["unshare", "--map-root-user"]
    argv = [*as_root, str(HERE.parent / "tests/support/loopback-only"), *sys.orig_argv]
    os.execvp(argv[0], argv)


def some_of(known: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: pick from {','.join(known)}")
        return text.split(",")

    return parse


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--rows", type=some_of(tuple(ROWS)), default=",".join(ROWS), help="%(default)s"
    )
    parser.add_argument(
        "--clients", type=some_of(CLIENTS), default=",".join(CLIENTS), help="%(default)s"
    )
    parser.add_argument("--runs", type=int, default=3, help="the median of this many: %(default)s")
    options = parser.parse_args()
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2 or options.runs < 1:
        parser.error("the race needs two cores and at least one run")
    entries = [(r, c) for r in options.rows for c in options.clients if c in ROWS[r].clients]
    if peers := {client for _, client in entries} - {"builtin"}:
        if missing := [peer for peer in sorted(peers) if not peer_program(peer)]:
            parser.error(f"no environment for {', '.join(missing)}; see tests/envs/, or --clients")
        leave_the_network()
    results: dict[str, dict[str, Figures]] = {}
    with tempfile.TemporaryDirectory() as folder:
        metronome = Path(folder, "metronome")
        subprocess.run(["cc", "-O2", "-o", metronome, HERE / "metronome.c"], check=True)
        for name, client in entries:
            figures = race(name, client, options.runs, metronome, [cpus[0], cpus[-1]])
            results.setdefault(name, {})[client] = figures
    print(f"The median of {options.runs} runs, with prompts of {INPUT_TOKENS} tokens.\n")
    return 0 if print_tables(results) else 1


if __name__ == "__main__":
    sys.exit(main())

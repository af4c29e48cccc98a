"""Runs one client once for client_race.py, and reads the figures that the client itself reports.

Run as a script, it is the built-in client's entry in the race.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
INPUT_TOKENS = 128
PEERS = {
    "vllm-rs": "vllm-client/lib/*/site-packages/vllm/vllm-rs",
    "vllm": "vllm-client/bin/vllm",
    "sglang": "sglang-client/bin/python",
    "aiperf": "aiperf/bin/aiperf",
}
Figures = dict[str, float]

# SGLang's client, without the packages' __init__ files, which import the whole engine.
_SGLANG = """
import importlib.util, os, sys, types
root = importlib.util.find_spec("sglang").submodule_search_locations[0]
for name in ("", ".srt", ".srt.utils", ".srt.disaggregation", ".srt.disaggregation.utils"):
    package = sys.modules["sglang" + name] = types.ModuleType("sglang" + name)
    package.__path__ = [os.path.join(root, *name.split("."))]
package.FAKE_BOOTSTRAP_HOST = None
from sglang.benchmark.serving import cli_main
cli_main()
"""


@dataclass(frozen=True)
class Lap:
    streams: int | None
    requests: int
    output_tokens: int
    rate: float | None = None


def peer_program(client: str) -> Path | None:
    envs = Path(os.environ.get("INFERSWEEP_TEST_ENVS", Path(__file__).parents[1] / ".envs"))
    return next(envs.absolute().glob(PEERS[client]), None)


def run_client(client: str, lap: Lap, url: str, cpu: int, folder: Path) -> Figures:
    result = folder / ("profile_export_aiperf.json" if client == "aiperf" else "result.json")
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"VLLM_TARGET_DEVICE": "cpu", "PYTHONDONTWRITEBYTECODE": ""}
    if client == "aiperf":  # offline, it takes a tokenizer's folder for a name on the hub
        env.pop("HF_HUB_OFFLINE", None)
    argv = ["taskset", "-c", str(cpu), *_command(client, lap, url, result)]
    ran = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    if ran.returncode or not result.exists():
        raise SystemExit(f"{client} failed:\n{ran.stdout[-2000:]}\n{ran.stderr[-2000:]}")
    said = json.loads(result.read_text())
    if client == "builtin":
        print(ran.stderr, end="", file=sys.stderr)  # its findings
        return dict(said)
    if client == "aiperf":
        return {
            "ttft_mean_ms": said["time_to_first_token"]["avg"],
            "ttft_p99_ms": said["time_to_first_token"]["p99"],
            "output_tokens_per_s": said["output_token_throughput"]["avg"],
            "failed": lap.requests - said["request_count"]["avg"],
        }
    return {
        "ttft_mean_ms": said["mean_ttft_ms"],
        "ttft_p99_ms": said["p99_ttft_ms"],
        "output_tokens_per_s": said["output_throughput"],
        "failed": lap.requests - said["completed"],
    }


def _command(client: str, lap: Lap, url: str, result: Path) -> list[str]:
    if client == "builtin":
        return [sys.executable, __file__, json.dumps(asdict(lap)), url, str(result)]
    from huggingface_hub import hf_hub_download

    tokenizer = Path(hf_hub_download(TOKENIZER, "tokenizer.json", local_files_only=True)).parent
    random = [
        *("--base-url", url, "--model", tokenizer, "--served-model-name", "metronome"),
        *("--random-input-len", INPUT_TOKENS, "--random-output-len", lap.output_tokens),
        *("--num-prompts", lap.requests, "--max-concurrency", lap.streams, "--disable-tqdm"),
    ]
    arguments: list[object]
    if client == "aiperf":
        arguments = [
            *("profile", "--model", "metronome", "--tokenizer", tokenizer, "--url", url),
            *("--endpoint-type", "completions", "--streaming", "--use-server-token-count"),
            *("--concurrency", lap.streams, "--request-count", lap.requests),
            *("--isl", INPUT_TOKENS, "--isl-stddev", 0),
            *("--osl", lap.output_tokens, "--osl-stddev", 0),
            *("--ui", "none", "--no-gpu-telemetry", "--no-server-metrics"),
            *("--artifact-dir", result.parent),
        ]
    elif client == "sglang":
        arguments = [
            *("-c", _SGLANG, "--backend", "vllm", "--dataset-name", "random-ids", *random),
            *("--random-range-ratio", 1, "--warmup-requests", 0, "--output-file", result),
        ]
    else:
        arguments = [
            *("bench", "serve", "--backend", "openai", "--dataset-name", "random", *random),
            *("--ignore-eos", "--save-result", "--result-filename", result),
        ]
    return [str(part) for part in (peer_program(client), *arguments)]


def _run_builtin(lap: Lap, url: str, result: Path) -> None:
    import psutil

    from infersweep.audit.judge import judge_stored
    from infersweep.audit.limits import Limits
    from infersweep.config.load import Load
    from infersweep.launch.endpoint import Endpoint
    from infersweep.load.builtin.client import BuiltinClient
    from infersweep.load.client import LoadJob
    from infersweep.model.figures import withheld

    load = Load.model_validate(
        {
            "concurrency": lap.streams,
            "rate": lap.rate,
            "requests": lap.requests,
            "input_tokens": INPUT_TOKENS,
            "output_tokens": lap.output_tokens,
            "warmup": 0,
        }
    )
    client = BuiltinClient()
    got = client.run(LoadJob(load, 1, "words", Endpoint(url, "metronome"), result.parent))
    # Each process's own peak: their sum is at least the peak of all together.
    peak_mb = sum(_peak_mb(each.pid) for each in [psutil.Process(), *psutil.Process().children()])
    workers_s = sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children())
    client.close()
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.records import point_record

    record = point_record(
        load=load.model_dump(mode="json"),
        requests=got.requests,
        metrics=got.metrics,
        workload=got.workload,
    )
    findings = judge_stored(record, result.parent, Limits()).findings
    for finding in findings:
        print(finding, file=sys.stderr)
    spoiled = withheld(findings)
    figures = {
        "ttft_mean_ms": got.metrics.ttft_ms.mean,
        "ttft_p99_ms": got.metrics.ttft_ms.p99,
        "output_tokens_per_s": got.metrics.output_tokens_per_s,
        "failed": got.requests.failed,
        "lag_ms": got.metrics.client_lag_ms.mean,
        "send_lag_p99_ms": got.metrics.send_lag_ms.p99,
        "itl_p50_ms": got.metrics.itl_ms.p50,
        "ttft_trusted": "ttft_ms.mean" not in spoiled,
        "itl_trusted": "itl_ms.p50" not in spoiled,
        "withheld": len(spoiled),
        "chunks_per_cpu_s": got.metrics.output_tokens / workers_s,
        "peak_mb": peak_mb,
    }
    result.write_text(json.dumps({key: got for key, got in figures.items() if got is not None}))


def _peak_mb(pid: int) -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


if __name__ == "__main__":
    _run_builtin(Lap(**json.loads(sys.argv[1])), sys.argv[2], Path(sys.argv[3]))

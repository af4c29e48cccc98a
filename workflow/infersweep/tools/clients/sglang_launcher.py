"""Runs SGLang's serving benchmark on given prompts, and records what its own file leaves out.

    python sglang_launcher.py PROMPTS RECORDS [the benchmark's flags]

This file is copied to where the client runs, and imports nothing of infersweep. The benchmark
paces, sends and times the requests itself.
"""

import contextvars
import functools
import importlib
import importlib.util
import json
import sys
import time
import types
from pathlib import Path
from typing import Any

_record: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("record")


def import_benchmark() -> Any:
    spec = importlib.util.find_spec("sglang")
    if spec is None or not spec.submodule_search_locations:
        sys.exit("sglang is not installed here; build load.runtime from envs/sglang-client.txt")
    root = Path(spec.submodule_search_locations[0])
    if not (root / "benchmark" / "serving.py").exists():
        sys.exit("this sglang is too old; build load.runtime from envs/sglang-client.txt")
    if "--fake-prefill" not in sys.argv:
        skip_engine_imports(root)
    return importlib.import_module("sglang.benchmark.serving")


def skip_engine_imports(root: Path) -> None:
    """These packages import torch and the engine on the way to a client that needs neither."""
    for parts in ((), ("srt",), ("srt", "utils"), ("srt", "disaggregation")):
        package = types.ModuleType(".".join(("sglang", *parts)))
        package.__path__ = [str(root.joinpath(*parts))]
        sys.modules[package.__name__] = package
    constants = types.ModuleType("sglang.srt.disaggregation.utils")
    vars(constants)["FAKE_BOOTSTRAP_HOST"] = None
    sys.modules[constants.__name__] = constants


class UsageTap:
    """Stands in for `json`. The benchmark would crash on a chunk that holds only usage, and
    without usage it takes every reply to be as long as was asked."""

    def __getattr__(self, name: str) -> Any:
        return getattr(json, name)

    def loads(self, text: str) -> Any:
        data = json.loads(text)
        record = _record.get(None)
        if record is None:
            return data
        if data.get("error"):
            raise RuntimeError(f"error in the stream: {data['error']}")
        if data.get("usage"):
            record["usage"] = data["usage"]
        if not data.get("choices"):
            data["choices"] = [{"text": ""}]
        elif reason := data["choices"][0].get("finish_reason"):
            record["finish_reason"] = reason
        return data


class RequestLog:
    def __init__(self, benchmark: Any, prompts: Path) -> None:
        with prompts.open(encoding="utf-8") as file:
            self.rows = [benchmark.DatasetRow(**json.loads(line)) for line in file]
        self.records: list[dict[str, Any]] = []
        self.ended = 0
        self.tokenizer: Any = None

    def dataset(self, _: Any, tokenizer: Any, *__: Any) -> list[Any]:
        self.tokenizer = tokenizer
        return self.rows

    def recording(self, send: Any) -> Any:
        async def send_and_record(request_func_input: Any, pbar: Any = None) -> Any:
            if not self.records:
                print("The load begins.", flush=True)
            record = {"request": request_func_input, "sent_s": time.perf_counter()}
            self.records.append(record)
            _record.set(record)
            record["output"] = await send(request_func_input=request_func_input, pbar=pbar)
            record["ended_s"] = time.perf_counter()
            self.ended += 1
            if self.ended == len(self.rows):
                print("The load has ended.", flush=True)
            return record["output"]

        return send_and_record

    def write(self, path: Path) -> None:
        with path.open("w") as file:
            for record in self.records:
                request, output = record.pop("request"), record.pop("output")
                record["sent_s"] = output.start_time or record["sent_s"]
                record["asked"] = [request.prompt_len, request.output_len]
                for name in ("success", "error", "ttft", "itl", "latency"):
                    record[name] = getattr(output, name)
                if "usage" not in record:
                    tokens = self.tokenizer.encode(output.generated_text, add_special_tokens=False)
                    record["retokenized"] = len(tokens)
                print(json.dumps(record), file=file)


def main() -> None:
    prompts, records = map(Path, sys.argv[1:3])
    del sys.argv[1:3]
    benchmark = import_benchmark()
    recorder = RequestLog(benchmark, prompts)
    benchmark.json = tap = UsageTap()
    response = benchmark.aiohttp.ClientResponse  # reads a chat reply that isn't streamed
    response.json = functools.partialmethod(response.json, loads=tap.loads)
    benchmark.get_dataset = recorder.dataset
    senders = benchmark.ASYNC_REQUEST_FUNCS
    senders.update({name: recorder.recording(send) for name, send in senders.items()})
    try:
        benchmark.cli_main()
    except Exception:
        # Its summary crashes when every request has failed. The records say why they did.
        answered = any(
            record["output"].success for record in recorder.records if "output" in record
        )
        if answered or recorder.ended < len(recorder.rows):
            raise
    recorder.write(records)


if __name__ == "__main__":
    main()

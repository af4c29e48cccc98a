"""What an outside client's command is made from, and the helpers that spell its flags."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from infersweep.config.load import Load
from infersweep.config.passthrough import as_flags, as_plain
from infersweep.errors import SettingError
from infersweep.launch.endpoint import Endpoint
from infersweep.load.apis import APIS
from infersweep.load.client import Client, LoadJob
from infersweep.load.workloads.checks import planned_requests
from infersweep.tools.harness.replies import Prompt
from infersweep.tools.harness.running import Marks
from infersweep.tools.harness.tool import ToolRun


@dataclass(frozen=True)
class Call:
    load: Load
    endpoint: Endpoint
    folder: Path
    seed: int

    @classmethod
    def of(cls, job: LoadJob) -> "Call":
        assert isinstance(job.target, Endpoint)
        return cls(job.load, job.target, job.folder, seed_of(job.load, job.repeat))

    @property
    def prompts_file(self) -> Path:
        return self.folder / "prompts.jsonl"

    @property
    def tokenizer(self) -> str:
        """A folder with the tokenizer that made the prompts: nothing to download or to trust."""
        return str(self.folder / "tokenizer")

    @property
    def model(self) -> str:
        return self.load.model or self.endpoint.model

    @property
    def path(self) -> str:
        return self.endpoint.api_path + APIS[self.load.endpoint].path

    @property
    def requests(self) -> int | None:
        return planned_requests(self.load)

    @property
    def body(self) -> dict[str, Any]:
        """The fields of every request, beyond those that each client sends by itself."""
        full_length = self.endpoint.dialect.full_length_fields if self.load.ignore_eos else {}
        fields = {"temperature": self.load.temperature, **full_length, **self.load.extra_body}
        return {name: as_plain(value) for name, value in fields.items() if value is not None}


class ProcessClient(Client):
    """What a tool's file says of its program."""

    runs_as_process = True
    package: ClassVar[str]  # the Python distribution that gives its version
    result_file: ClassVar[str]  # from the point's folder
    bulky_files: ClassVar[tuple[str, ...]] = ()  # its own copies of the prompts
    marks: ClassVar[Marks]
    managed_flags: ClassVar[Mapping[str, str]]
    takes_duration: ClassVar[bool] = False  # without a rate

    def arguments(self, call: Call) -> list[str]:
        raise NotImplementedError

    def prompt_row(self, call: Call, number: int, prompt: Prompt) -> dict[str, Any]:
        """A line of the prompts file, in the client's own format."""
        raise NotImplementedError

    def read(self, call: Call, prompts: Sequence[Prompt]) -> ToolRun:
        """The tool's reader on its result, with the prompt that each request had."""
        raise NotImplementedError

    def environment(self, call: Call) -> dict[str, str | None]:
        return {}

    def write_files(self, call: Call, prompts: Sequence[Prompt]) -> None:
        (call.folder / self.result_file).unlink(missing_ok=True)
        with call.prompts_file.open("w") as file:
            for number, prompt in enumerate(prompts):
                print(json.dumps(self.prompt_row(call, number, prompt)), file=file)


def option(flag: str, value: Any) -> list[str]:
    """Nothing for None or False, and the bare flag for True."""
    return [] if value is None or value is False else as_flags({flag: value})


def managed(flags: str, instead: str) -> dict[str, str]:
    """For `refuse_managed`: the same advice for each of the flags, given with spaces between."""
    return dict.fromkeys(flags.split(), instead)


BUILTIN_WORKLOADS = "mix whole_requests images think_time_s"


def refuse_keys(load: Load, keys: str, reason: str) -> None:
    for key in keys.split():
        if getattr(load, key) != Load.model_fields[key].default:
            raise SettingError(f"load.{key}", f"{reason}; remove this key")


def seed_of(load: Load, repeat: int) -> int:
    """For what the program draws itself. It differs by point and repeat, and not by server."""
    shape = (load.input_tokens, load.output_tokens, load.request_count, load.concurrency, load.rate)
    words = " ".join(map(str, (load.seed, repeat, *shape)))
    return int.from_bytes(hashlib.sha256(words.encode()).digest()[:3])

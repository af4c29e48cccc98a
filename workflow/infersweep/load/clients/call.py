"""What an outside client's command is made from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.config.load import Load
from infersweep.config.passthrough import as_plain
from infersweep.launch.endpoint import Endpoint
from infersweep.load.client import LoadJob
from infersweep.load.clients.flags import seed_of
from infersweep.load.workloads.checks import planned_requests


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str
    input_tokens: int
    output_tokens: int
    fingerprint: bytes = b""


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
    def is_chat(self) -> bool:
        return self.load.endpoint == "chat"

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.is_chat else "/v1/completions"

    @property
    def requests(self) -> int | None:
        return planned_requests(self.load)

    @property
    def body(self) -> dict[str, Any]:
        """The fields of every request, beyond those that each client sends by itself."""
        full_length = self.endpoint.dialect.full_length_fields if self.load.ignore_eos else {}
        fields = {"temperature": self.load.temperature, **full_length, **self.load.extra_body}
        return {name: as_plain(value) for name, value in fields.items() if value is not None}

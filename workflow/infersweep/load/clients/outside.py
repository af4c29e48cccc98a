"""What the outside clients share. Each subclass gives a command, and reads that command's file."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from infersweep.config.load import Load
from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.process import Process
from infersweep.load.client import Client, LoadJob
from infersweep.load.clients.builtin import BuiltinClient
from infersweep.load.clients.call import Call, Prompt
from infersweep.load.clients.flags import managed, refuse_keys
from infersweep.load.clients.replies import Report
from infersweep.load.clients.running import Marks, environment_for
from infersweep.load.measurement import Measurement

if TYPE_CHECKING:
    from infersweep.load.clients.prelude import Prelude

_MANAGED_FLAGS = {
    **managed("base-url host port", "it is pointed at the server"),
    **managed("model served-model-name", "set load.model"),
    **managed("tokenizer", "set load.tokenizer"),
    **managed("dataset-name dataset-path", "set load.dataset"),
    **managed("input-len random-input-len random-range-ratio", "set load.input_tokens"),
    **managed("output-len random-output-len sharegpt-output-len", "set load.output_tokens"),
    **managed("random-prefix-len", "set load.prefix_tokens"),
    **managed("num-prompts", "set load.requests"),
    **managed("max-concurrency", "set load.concurrency"),
    **managed("request-rate", "set load.rate"),
    **managed("ignore-eos", "set load.ignore_eos"),
    **managed("temperature", "set load.temperature"),
    **managed("extra-body", "set load.extra_body"),
    **managed("seed", "set load.seed"),
}


class OutsideClient(Client):
    runs_as_process = True
    package: ClassVar[str]  # the Python distribution that gives its version
    result_file: ClassVar[str]  # from the point's folder
    bulky_files: ClassVar[tuple[str, ...]] = ()  # its own copies of the prompts
    marks: ClassVar[Marks]
    managed_flags: ClassVar[Mapping[str, str]]
    takes_duration: ClassVar[bool] = False  # without a rate

    def __init__(self) -> None:
        self._preludes: dict[str | None, Prelude] = {}  # each model has its own cache

    def arguments(self, call: Call) -> list[str]:
        raise NotImplementedError

    def prompt_row(self, call: Call, number: int, prompt: Prompt) -> dict[str, Any]:
        """A line of the prompts file, in the client's own format."""
        raise NotImplementedError

    def read(self, call: Call, prompts: Sequence[Prompt]) -> Report:
        raise NotImplementedError

    def environment(self, call: Call) -> dict[str, str | None]:
        return {}

    def write_files(self, call: Call, prompts: Sequence[Prompt]) -> None:
        (call.folder / self.result_file).unlink(missing_ok=True)
        with call.prompts_file.open("w") as file:
            for number, prompt in enumerate(prompts):
                print(json.dumps(self.prompt_row(call, number, prompt)), file=file)

    def check(self, load: Load) -> None:
        refuse_managed(load.args, {**_MANAGED_FLAGS, **self.managed_flags}, "load.args")
        refuse_keys(load, "script", "only `offline` runs a script")
        refuse_keys(load, "turns replay workers", "only the built-in client can do this")
        for name in ("temperature", "stream_options"):
            if name in load.extra_body and load.extra_body[name] is None:
                raise SettingError(
                    f"load.extra_body.{name}", "only the built-in client can leave this field out"
                )
        if load.duration_s and not (load.rate or self.takes_duration):
            raise SettingError(
                "load.duration_s", f"{load.client} sends a fixed number; set load.requests"
            )
        # The built-in client sends the warm-up, and both send the same workload.
        BuiltinClient().check(load.model_copy(update={"args": {}, "env": {}, "runtime": None}))

    def prepare(self, load: Load, tokenizer: str) -> None:
        BuiltinClient().prepare(load, tokenizer)

    def describe(self, job: LoadJob) -> list[Process]:
        load, call = job.load, Call.of(job)
        argv = (*self.arguments(call), *as_flags(load.args))
        env = {**environment_for(call.endpoint), **self.environment(call), **load.env}
        return [Process(load.client, argv, env, role="client", cpus=load.cpus)]

    def run(self, job: LoadJob) -> Measurement:
        from infersweep.load.clients.outside_point import measure
        from infersweep.load.clients.prelude import Prelude

        prelude = self._preludes.setdefault(job.load.model, Prelude())
        try:
            return measure(self, job, prelude)
        except SettingError as error:  # this node or this server lacks what the driver assumed
            raise MeasurementError("load_refused", str(error)) from None

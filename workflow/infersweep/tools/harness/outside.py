"""What the outside clients share. They refuse the same settings, and run the same way."""

from infersweep.config.load import Load
from infersweep.config.passthrough import as_flags, refuse_managed
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.process import Process
from infersweep.load.builtin.client import BuiltinClient
from infersweep.load.client import LoadJob, Measurement
from infersweep.tools.harness.call import (
    BUILTIN_WORKLOADS,
    Call,
    ProcessClient,
    managed,
    refuse_keys,
)
from infersweep.tools.harness.running import environment_for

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


class OutsideClient(ProcessClient):
    def check(self, load: Load) -> None:
        refuse_managed(load.args, {**_MANAGED_FLAGS, **self.managed_flags}, "load.args")
        refuse_keys(load, "script", "only `offline` runs a script")
        refuse_keys(
            load,
            f"turns replay workers {BUILTIN_WORKLOADS}",
            "only the built-in client can do this",
        )
        refuse_keys(load, "headers max_tokens_field", "only the built-in client can do this")
        if load.endpoint not in ("completions", "chat"):
            raise SettingError(
                "load.endpoint", f"only the built-in client can measure `{load.endpoint}`"
            )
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
        from infersweep.load.point import PointProtocol
        from infersweep.tools.harness.sender import OutsideSender

        try:
            self.describe(job)  # refuses before the warm-up what this server's dialect rules out
            sender = OutsideSender(job, self)
            return PointProtocol(sender, self.histories[job.load.model]).measure()
        except SettingError as error:  # this node or this server lacks what the driver assumed
            raise MeasurementError("load_refused", str(error)) from None

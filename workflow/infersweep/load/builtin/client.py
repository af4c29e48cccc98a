"""The built-in client. Planning imports this, so all that is heavy is imported on use."""

from dataclasses import replace
from typing import TYPE_CHECKING

from infersweep.config.load import Load
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.endpoint import Endpoint
from infersweep.load.apis import APIS
from infersweep.load.builtin.capacity import check_open_files, pinned_cpus, worker_count
from infersweep.load.client import Client, LoadJob, Measurement
from infersweep.load.workloads.checks import check_workload, in_class
from infersweep.load.workloads.tokenizer import SERVER

if TYPE_CHECKING:
    from infersweep.load.builtin.worker_group import WorkerGroup

_MANAGED_FIELDS = {
    "model": "use load.model",
    "prompt": "use load.dataset",
    "messages": "use load.dataset",
    "max_output_tokens": "use load.output_tokens",
    "stream": "use load.stream",
    "max_tokens": "use load.output_tokens",
    "max_completion_tokens": "use load.output_tokens and load.max_tokens_field",
    "ignore_eos": "use load.ignore_eos",
}


class BuiltinClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._group: WorkerGroup | None = None
        self._counts: dict[tuple[str | None, str], str] = {}

    def check(self, load: Load) -> None:
        if load.mix:
            check_workload(load)
        for name, part in load.classes.items():
            with in_class(name):
                self.check(part)
        if load.mix:
            return
        for key in ("args", "env", "runtime", "script"):
            if getattr(load, key):
                raise SettingError(f"load.{key}", "is for outside clients; remove it")
        api = APIS[load.endpoint]
        managed = _MANAGED_FIELDS | dict.fromkeys(api.prompt_keys, "use load.dataset")
        for name, instead in managed.items():
            if name in load.extra_body:
                raise SettingError(f"load.extra_body.{name}", f"infersweep sets this; {instead}")
        if load.extra_body.get("temperature") is not None:
            raise SettingError("load.extra_body.temperature", "use load.temperature")
        if load.extra_body.get("n") not in (None, 1) or load.extra_body.get("echo"):
            raise SettingError(
                "load.extra_body", "with `n` or `echo`, a reply's chunks can't be timed as tokens"
            )
        if load.max_tokens_field not in ("max_tokens", *api.length_fields):
            raise SettingError("load.max_tokens_field", "is for `completions` and `chat` alone")
        if load.turns > 1 and not api.generates:
            raise SettingError("load.turns", f"`{load.endpoint}` gives no reply to carry forward")
        if load.batch_size > 1 and (api.generates or load.whole_requests or load.replay):
            raise SettingError(
                "load.batch_size", "is for `embeddings` and `rerank`, and not for a log or a replay"
            )
        if pinned_cpus(load) == set():
            raise SettingError("load.cpus", "names no CPU; a range runs upwards, as in 0-7")
        check_workload(load)

    def prepare(self, load: Load, tokenizer: str) -> None:
        from infersweep.load.workloads.workload import Workload

        check_open_files(load)
        Workload(load, tokenizer)

    def run(self, job: LoadJob) -> Measurement:
        from infersweep.load.builtin.worker_group import WorkerGroup

        group = self._group = self._group or WorkerGroup()
        try:
            check_open_files(job.load)
            group.start(worker_count(job.load), pinned_cpus(job.load))
            # The workers start up while this is imported.
            from infersweep.load.builtin.sender import BuiltinSender
            from infersweep.load.point import PointProtocol

            sender = BuiltinSender(self._with_counts(job), group)
            measurement = PointProtocol(sender, self.histories[job.load.model]).measure()
            measurement.workload["tokenizer"] = job.tokenizer
            if job.load.turns > 1:
                measurement.workload["history_writer"] = 2
            return measurement
        except BaseException as error:
            group.stop()
            if isinstance(error, SettingError):  # this node lacks what the driver had
                raise MeasurementError("load_refused", str(error)) from None
            raise

    def _with_counts(self, job: LoadJob) -> LoadJob:
        """Where the server stands in for a tokenizer, asks how it counts."""
        from infersweep.load.workloads.workload import class_tokenizer

        of_classes = {
            name: self._counts_for(part, job)
            for name, part in job.load.classes.items()
            if class_tokenizer(part, job.load, job.tokenizer) == SERVER
        }
        if job.tokenizer == SERVER and not job.load.mix:
            return replace(job, tokenizer=self._counts_for(job.load, job))
        return replace(job, class_tokenizers=of_classes)

    def _counts_for(self, load: Load, job: LoadJob) -> str:
        """Asked once for each model and API."""
        from infersweep.load.asking import server_counts

        assert isinstance(job.target, Endpoint)
        if (key := (load.model, load.endpoint)) not in self._counts:
            self._counts[key] = server_counts(load, job.target).source
        return self._counts[key]

    def close(self) -> None:
        if self._group:
            self._group.stop()

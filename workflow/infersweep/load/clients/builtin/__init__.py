"""The built-in client. Planning imports this, so all that is heavy is imported on use."""

from typing import TYPE_CHECKING

from infersweep.config.load import Load
from infersweep.errors import MeasurementError, SettingError
from infersweep.launch.endpoint import Endpoint
from infersweep.load.client import Client, LoadJob
from infersweep.load.clients.builtin.capacity import check_open_files, pinned_cpus, worker_count
from infersweep.load.measurement import Measurement
from infersweep.load.workloads.checks import check_workload

if TYPE_CHECKING:
    from infersweep.load.clients.builtin.crew import Crew
    from infersweep.load.clients.builtin.point import ServerHistory

_MANAGED_FIELDS = {
    "model": "use load.model",
    "prompt": "use load.dataset",
    "messages": "use load.dataset",
    "stream": "use load.stream",
    "max_tokens": "use load.output_tokens",
    "max_completion_tokens": "use load.output_tokens",
    "ignore_eos": "use load.ignore_eos",
}


class BuiltinClient(Client):
    def __init__(self) -> None:
        self._crew: Crew | None = None
        self._histories: dict[str | None, ServerHistory] = {}  # each model has its own cache

    def check(self, load: Load) -> None:
        for key in ("args", "env", "runtime", "script"):
            if getattr(load, key):
                raise SettingError(f"load.{key}", "is for outside clients; remove it")
        for name, instead in _MANAGED_FIELDS.items():
            if name in load.extra_body:
                raise SettingError(f"load.extra_body.{name}", f"infersweep sets this; {instead}")
        if load.extra_body.get("temperature") is not None:
            raise SettingError("load.extra_body.temperature", "use load.temperature")
        if load.extra_body.get("n") not in (None, 1) or load.extra_body.get("echo"):
            raise SettingError(
                "load.extra_body", "with `n` or `echo`, a reply's chunks can't be timed as tokens"
            )
        if pinned_cpus(load) == set():
            raise SettingError("load.cpus", "names no CPU; a range runs upwards, as in 0-7")
        check_workload(load)

    def prepare(self, load: Load, tokenizer: str) -> None:
        from infersweep.load.workloads.workload import Workload

        check_open_files(load)
        Workload(load, tokenizer)

    def run(self, job: LoadJob) -> Measurement:
        from infersweep.load.clients.builtin.crew import Crew

        assert isinstance(job.target, Endpoint)
        crew = self._crew = self._crew or Crew()
        try:
            check_open_files(job.load)
            crew.muster(worker_count(job.load), pinned_cpus(job.load))
            # The workers start up while this is imported.
            from infersweep.load.clients.builtin.point import Point, ServerHistory

            history = self._histories.setdefault(job.load.model, ServerHistory())
            return Point(job, job.target, crew, history).measure()
        except BaseException as error:
            crew.dismiss()
            if isinstance(error, SettingError):  # this node lacks what the driver had
                raise MeasurementError("load_refused", str(error)) from None
            raise

    def close(self) -> None:
        if self._crew:
            self._crew.dismiss()

"""Has an outside client send a point's requests, and turns what it saw into samples."""

import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from infersweep.config.load import Load
from infersweep.errors import MeasurementError
from infersweep.load.builtin.capacity import pinned_cpus
from infersweep.load.builtin.sender import send_untimed
from infersweep.load.builtin.worker_group import WorkerGroup
from infersweep.load.client import LoadJob
from infersweep.load.conversation import Conversation, Turn
from infersweep.load.point import Sender, SentLoad
from infersweep.model.deviations import in_words
from infersweep.model.summary import summarize
from infersweep.secrecy import redact
from infersweep.tools.harness.call import Call, ProcessClient
from infersweep.tools.harness.prompts import draw_prompts, write_tokenizer
from infersweep.tools.harness.replies import Prompt, as_samples
from infersweep.tools.harness.running import Finished, package_version, run_to_end, scrub_files

_WIND_DOWN_S = 60


class OutsideSender(Sender):
    def __init__(self, job: LoadJob, client: ProcessClient) -> None:
        super().__init__(job)
        self._client = client
        self._prompts: list[Prompt] = []

    def after_warmup(self, token_s: float | None) -> None:
        self._prompts = draw_prompts(self.workload, self.job.load, token_s, self.job.checkpoint)
        self.fingerprints = [prompt.fingerprint for prompt in self._prompts]

    def conversations(self) -> Iterator[Conversation]:
        for prompt in self._prompts:  # any system message is inside the user's
            turn = Turn(prompt.text, prompt.input_tokens, prompt.output_tokens)
            yield Conversation([turn], prompt.fingerprint)

    def send_untimed(self, conversations: Iterator[Conversation]) -> list[float | None]:
        """Our own worker sends these, since the tools warm up on a prompt that they measure."""
        group = WorkerGroup()
        try:
            group.start(1, pinned_cpus(self.job.load))
            return send_untimed(group, self.job, self.endpoint, conversations)
        finally:
            group.stop()

    def send(self) -> SentLoad:
        job, client, prompts, call = self.job, self._client, self._prompts, Call.of(self.job)
        assert job.session is not None
        try:
            finished = _run(client, job, prompts)
            with finished.reading(job.folder / client.result_file):
                run = client.read(call, prompts)
        except MeasurementError as error:
            if error.kind == "client_crashed":
                _raise_if_all_failed(client, call, prompts)
            raise
        # Under a duration, it went through them in order, and perhaps round again.
        places = range(len(prompts) if call.requests else len(run.replies))
        return SentLoad(
            samples=as_samples(run.replies, job.load.request_timeout_s),
            conversations=[(place, prompts[place % len(prompts)].input_tokens) for place in places],
            facts={
                "request_fields": redact(call.body),
                "deviations": [deviation.code for deviation in run.deviations],
                "unlike_metrics": in_words(run.deviations),
                "load_observed": finished.saw_load,
                **run.facts,
            },
            client_version=package_version(job.session, client.package),
            commands=[finished.command],
            duration_s=None if run.has_send_times else run.metrics.duration_s,
            e2e_ms=None if any(r.last_token_after_s for r in run.replies) else run.metrics.e2e_ms,
        )


def _run(client: ProcessClient, job: LoadJob, prompts: Sequence[Prompt]) -> Finished:
    assert job.session is not None
    call, deadline = Call.of(job), math.inf

    @contextmanager
    def window() -> Iterator[None]:
        nonlocal deadline
        deadline = time.monotonic() + _longest_load_s(job.load, call.requests)
        with job.window():
            yield
        deadline = math.inf

    def checkpoint() -> None:
        job.checkpoint()
        if time.monotonic() > deadline:
            raise MeasurementError(
                "timeout", f"{job.load.client} waited for replies past load.request_timeout_s"
            )

    try:
        write_tokenizer(job.tokenizer, Path(call.tokenizer))
        client.write_files(call, prompts)
        (process,) = client.describe(job)
        return run_to_end(process, job.session, job.folder, checkpoint, client.marks, window)
    finally:
        # These are large, and the settings make them again.
        shutil.rmtree(call.tokenizer, ignore_errors=True)
        for file in (call.prompts_file, *map(job.folder.joinpath, client.bulky_files)):
            file.unlink(missing_ok=True)
        scrub_files(job.folder, [call.endpoint.api_key, *job.secrets])


def _raise_if_all_failed(client: ProcessClient, call: Call, prompts: Sequence[Prompt]) -> None:
    """aiperf exits with 1 then, and its records tell the cause better than its status does."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if replies := client.read(call, prompts).replies:
            summarize(as_samples(replies, call.load.request_timeout_s))


def _longest_load_s(load: Load, requests: int | None) -> float:
    """With every request at its time limit. The clients themselves would wait for six hours."""
    waves = math.ceil(requests / (load.concurrency or requests)) if requests else 1
    sending_s = 3 * requests / load.rate if requests and load.rate else load.duration_s or 0
    return sending_s + waves * load.request_timeout_s + _WIND_DOWN_S

"""Submits each Snakemake job as a Ray job, and follows it."""

import os
import shlex
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from snakemake_executor_plugin_ray.api import ACTIVE, RayApi, RayError, default_address

# Ray stores and logs a job's environment, so only these, which hold no secret, are passed on.
_PASSED_ON = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "INFERSWEEP_CACHE",
    "INFERSWEEP_LOCK_DIR",
    "XDG_CACHE_HOME",
)
_OUTAGE_PATIENCE_S = 300


class Executor(RemoteExecutor):  # type: ignore[misc]
    """A job's resources `ray_gpus` and `ray_address` say what it holds, and on which cluster."""

    def __post_init__(self) -> None:
        self.answered_at = time.monotonic()

    def get_job_exec_prefix(self, job: Any) -> str:
        return f"cd {shlex.quote(str(Path.cwd()))}"

    def run_job(self, job: Any) -> None:
        api = RayApi(job.resources.get("ray_address") or default_address())
        name = f"snakemake-{job.name}-{uuid.uuid4().hex[:12]}"
        env = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
        env["INFERSWEEP_RAY_JOB"] = name
        info = SubmittedJobInfo(job, external_jobid=name, aux={"api": api})
        gpus = job.resources.get("ray_gpus") or 0
        try:
            api.submit(name, self.format_job_exec(job), gpus, env, dict(job.wildcards.items()))
        except RayError as error:
            self.report_job_error(info, msg=f"{error}. ")
        else:
            self.report_job_submission(info)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        for info in active_jobs:
            try:
                job = info.aux["api"].job(info.external_jobid)
            except RayError as error:
                if error.status != 404 and time.monotonic() - self.answered_at < _OUTAGE_PATIENCE_S:
                    yield info
                else:
                    self.report_job_error(info, msg=f"The job's state is unknown: {error}. ")
                continue
            self.answered_at = time.monotonic()
            if job.status in ACTIVE:
                yield info
            elif job.status == "SUCCEEDED":
                self.report_job_success(info)
            else:
                self.report_job_error(info, msg=f"Ray job {job.id} {job.status}: {job.message}\n")

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        for info in active_jobs:
            try:
                info.aux["api"].stop(info.external_jobid)
            except RayError as error:
                self.logger.warning(f"Ray job {info.external_jobid} may still run: {error}")

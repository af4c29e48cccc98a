"""Submits each Snakemake job as a Ray job, and follows it."""

import os
import shlex
import sys
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from snakemake_executor_plugin_ray.api import ACTIVE, GATHERS, RayApi, RayError, default_address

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
# A placement group that waits is what makes an autoscaler start nodes.
_GATHER = """
import ray, sys
nodes, gpus = map(int, sys.argv[1:])
ray.init()
group = ray.util.placement_group([{"GPU": gpus}] * nodes, strategy="STRICT_SPREAD")
sys.exit(not group.wait(900) and f"Ray started no {nodes} nodes with {gpus} GPUs in 15 minutes")
"""


class Executor(RemoteExecutor):  # type: ignore[misc]
    """A job's resources `ray_gpus` and `ray_address` say what it holds, and on which cluster.

    A job whose program takes its own GPUs from Ray says `ray_takes`, as NODESxGPUS. Ray would put
    it on the head, so it is bound to a node that has GPUs.
    """

    def __post_init__(self) -> None:
        self.answered_at = time.monotonic()

    def get_job_exec_prefix(self, job: Any) -> str:
        return f"cd {shlex.quote(str(Path.cwd()))}"

    def run_job(self, job: Any) -> None:
        api = RayApi(job.resources.get("ray_address") or default_address())
        info = SubmittedJobInfo(job, aux={"api": api})
        try:
            self._submit(info)
        except RayError as error:
            # A busy Ray may take the job and answer too late. The next check tells.
            if error.status or not info.aux.get("sent"):
                self.report_job_error(info, msg=f"{error}. ")
                return
        self.report_job_submission(info)

    def _submit(self, info: Any) -> None:
        """The job itself, or first one that waits until its nodes are up."""
        job, api = info.job, info.aux["api"]
        name = f"snakemake-{job.name}-{uuid.uuid4().hex[:12]}"
        env = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
        env["INFERSWEEP_RAY_JOB"] = name
        wildcards, node = dict(job.wildcards.items()), None
        command, held = self.format_job_exec(job), job.resources.get("ray_gpus") or 0
        if takes := job.resources.get("ray_takes"):
            nodes, gpus = map(int, takes.split("x"))
            fitting = [node for node in api.live_nodes() if node.gpus >= gpus]
            if len(fitting) < nodes:
                command = shlex.join([sys.executable, "-c", _GATHER, str(nodes), str(gpus)])
                held, wildcards[GATHERS] = 0, takes
            else:
                node = fitting[0]
        # Only now, so that after a call above has failed, the next check still finds the last job.
        info.external_jobid = name
        info.aux |= {"gathers": GATHERS in wildcards, "sent": True}
        api.submit(name, command, held, env, wildcards, node)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        for info in active_jobs:
            try:
                job = info.aux["api"].job(info.external_jobid)
                if job.status == "SUCCEEDED" and info.aux["gathers"]:
                    self._submit(info)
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

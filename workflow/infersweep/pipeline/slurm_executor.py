"""Snakemake's Slurm executor, with blocks submitted and followed by infersweep.

The plugin would start Snakemake twice more inside each job, by way of /bin/sh, and so lose
SLURM_CONF and exported functions such as `module`. It fails a job that meets a submit limit, and
waits for ever for one that was pre-empted. The flags still come from the plugin, so a profile's
`slurm-*` options and resources hold, and a project's own rules run as the plugin runs them.
"""

import asyncio
import json
import shlex
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from infersweep.disk import write_atomically
from infersweep.pipeline.run import Run
from infersweep.pipeline.slurm_jobs import BlockJob, SlurmJobs
from infersweep.schedulers import sbatch
from infersweep.schedulers.slurm_commands import leave_enclosing_job

_OTHER_RULES_EVERY_S = 10


def executor_for(run: Run) -> type:
    return type("Executor", (_Executor,), {"run": run})


class _Executor(plugin.Executor):  # type: ignore[misc]
    run: Run

    def __init__(self, workflow: Any, logger: Any) -> None:
        leave_enclosing_job()
        self.blocks = SlurmJobs(self.run.log.print, workflow.execution_settings.latency_wait)
        self.others_checked_at = 0.0
        super().__init__(workflow, logger)

    def run_jobs(self, jobs: list[Any]) -> None:
        super().run_jobs([job for job in jobs if job.name != "measure"])
        for job in jobs:
            if job.name == "measure":
                self.run_job_pre(job)
                aux = {"block": self._block_job(job)}
                self.report_job_submission(SubmittedJobInfo(job, aux=aux))

    def _block_job(self, job: Any) -> BlockJob:
        number, resources = job.wildcards["block"], job.resources
        spec, order = self.run.specs[number], self.run.order(number)
        name = sbatch.comment(self.run.id, number)
        logs = self.slurm_logdir.absolute() / "rule_measure" / f"{self.run.id}_{number}"
        precommand = self.workflow.spawned_job_args_factory.precommand(self.common_settings)
        setup = "\n".join(filter(None, [precommand, json.loads(order.read_text())["setup"]]))
        script = order.with_suffix(".sh")
        write_atomically(script, sbatch.script(order, setup, logs), durable=False)
        parts = {
            "run_uuid": self.run_uuid,
            "slurm_logfile": f"{str(logs).replace('%', '%%')}/%j.log",
            "comment_str": name,
            "account": "",
            "partition": "",
            "workdir": Path.cwd(),
        }
        argv = shlex.split(get_submit_command(job, parts, self.workflow.executor_settings))
        # The plugin would guess the first two, and refuses a GPU type with a hyphen.
        for key in ("slurm_account", "slurm_partition", "gres"):
            if value := resources.get(key):
                argv.append(f"--{key.removeprefix('slurm_')}={value}")
        return BlockJob(spec, [*argv, str(script)], logs)

    async def sleep(self) -> None:
        await asyncio.sleep(0.5)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        ours = [info for info in active_jobs if "block" in info.aux]
        ours.sort(key=lambda info: int(info.job.wildcards["block"]))
        self.blocks.advance([info.aux["block"] for info in ours])
        for info in ours:
            block: BlockJob = info.aux["block"]
            info.external_jobid = block.id
            if block.succeeded is None:
                yield info
            elif block.succeeded:
                if not self.workflow.executor_settings.keep_successful_logs:
                    self._remove_log(block)
                Path(info.job.output[0]).touch()
                self.report_job_success(info)
            else:  # its points, or a line of ours, have told why
                self.workflow.scheduler.error_callback(info.job)
        others = [info for info in active_jobs if "block" not in info.aux]
        if others and time.monotonic() - self.others_checked_at > _OTHER_RULES_EVERY_S:
            self.others_checked_at = time.monotonic()
            others = [info async for info in super().check_active_jobs(others)]
        for info in others:
            yield info

    def _remove_log(self, block: BlockJob) -> None:
        if all(outcome["kind"] != "failed" for outcome in block.timeline().outcomes.values()):
            block.log.unlink(missing_ok=True)

"""A block's batch script, its submission, and what to do when Slurm refuses it."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from infersweep.errors import UsageError
from infersweep.schedulers.slurm_commands import call

# As Snakemake's plugin words it, so that the jobs of earlier releases are found too.
COMMENT = re.compile(r"rule_measure_wildcards_(?P<run>[\w-]+)_(?P<block>\d+)")
BEGAN_AT = "INFERSWEEP_JOB_BEGAN_AT"
_SUBMIT_LIMIT = re.compile(r"\w*SubmitJob\w*|temporarily un(?:able to accept job|available)")
_REMEDIES = {
    "partition specified|default partition": "set slurm.partition; `sinfo --all` lists them",
    "time limit is invalid|MaxWall|Time limit specification": "set slurm.time within the limit",
    "Invalid account|AssocGrp": "set slurm.account; `sshare -U` lists yours",
    "Invalid qos": "set slurm.qos to one that your account has",
    "Invalid feature": "correct slurm.constraint",
    "Invalid generic resource": (
        "set slurm.gpu_type, or `slurm.gres: false` where Slurm doesn't count GPUs"
    ),
    "Memory specification": "lower slurm.mem_mb, or set it to all",
    "node configuration is not available": (
        "no node has all that was asked; check slurm.gpu_type, slurm.cpus_per_task, slurm.mem_mb"
        " and cluster.gpus_per_node against `sinfo --all -o '%P %G %c %m'`"
    ),
    "unrecognized option|Requested reservation": "correct slurm.extra_args",
}


class SubmitLimitError(UsageError):
    """The same job will be taken once others have ended."""


def comment(run: str, block: str) -> str:
    return f"rule_measure_wildcards_{run}_{block}"


def script(order: Path, setup: str, logs: Path) -> str:
    """If the set-up fails, the block stores that itself, since the driver may have gone."""
    block = shlex.join([sys.executable, "-m", "infersweep.measure", str(order.absolute())])
    lines = ["#!/bin/bash", f"export {BEGAN_AT}=$(date +%s)"]
    if setup:
        failed = f'exec {block} "$?" {shlex.quote(str(logs))}/"$SLURM_JOB_ID".log'
        lines += [
            # Only bash passes the function on, and only where the site exports it.
            'if ! type module >/dev/null 2>&1 && [ -r "$MODULESHOME/init/bash" ]; then',
            '  . "$MODULESHOME/init/bash"',
            "fi",
            f"trap {shlex.quote(failed)} EXIT",
            "trap 'trap - EXIT; exit 143' TERM",
            "set -e",
            f"eval {shlex.quote(setup)}",
            "trap - EXIT TERM",
            f"cd {shlex.quote(str(Path.cwd()))}",
        ]
    return "\n".join([*lines, f"exec {block}", ""])


def submit(argv: Sequence[str]) -> str:
    """The job's id. Raises SubmitLimitError, or UsageError."""
    done = call(*argv)
    # A site's filter may print lines of its own around the id.
    if not done.returncode and (ids := re.findall(r"^(\d+)(?:;\S+)?$", done.stdout, re.MULTILINE)):
        return str(ids[-1])
    if limit := _SUBMIT_LIMIT.search(done.stderr):
        raise SubmitLimitError(limit[0])
    raise UsageError(_refusal(done.stderr or done.stdout))


def refusal_of(argv: Sequence[str]) -> str | None:
    """Why Slurm would refuse the job, and the remedy. Nothing is submitted."""
    done = call(*argv, "--test-only", "--wrap=true")
    is_passing = _SUBMIT_LIMIT.search(done.stderr) or "node not available" in done.stderr
    return _refusal(done.stderr) if done.returncode and not is_passing else None


def _refusal(printed: str) -> str:
    lines = [re.sub(r"^sbatch: (error: )?", "", line).strip() for line in printed.splitlines()]
    said = "; ".join(line.rstrip(".") for line in lines if line)
    remedy = next(
        (text for pattern, text in _REMEDIES.items() if re.search(pattern, said, re.IGNORECASE)),
        "`infersweep run --dry-run` shows the flags, which follow from the `slurm` settings",
    )
    return f"Slurm refuses the job ({said}); {remedy}"

import pytest

from infersweep.errors import UsageError
from infersweep.pipeline.commands import work_lines
from infersweep.pipeline.options import RunOptions
from infersweep.pipeline.preflight import unmet_needs
from infersweep.pipeline.run import Run
from infersweep.schedulers import SCHEDULERS, scheduler_of_executor
from infersweep.schedulers.scheduler import Scheduler


class Pbs(Scheduler):
    name = "pbs"

    def submission(self, block):
        return ["qsub", f"-lselect={block.needs.nodes}"]

    def unmet_needs(self, blocks):
        return ["qsub is not on PATH"]


def test_a_new_scheduler_is_one_class_and_one_entry(project, monkeypatch):
    with pytest.raises(UsageError, match="pbs is not supported; use local, slurm or ray"):
        scheduler_of_executor("pbs")
    monkeypatch.setitem(SCHEDULERS, "pbs", Pbs())
    monkeypatch.chdir(project.root)
    run = Run(RunOptions.from_command_line(None, None), scheduler_of_executor("pbs"))
    run.choose_work()
    lines = work_lines(run.work[0], run.scheduler)
    assert "    qsub -lselect=1" in lines
    assert not any("srun" in line for line in lines)
    assert unmet_needs(run.work, run.scheduler, run.request.results) == ["qsub is not on PATH"]

"""How blocks are seen through Slurm, with stand-ins that end each job as the test says."""

import pytest

from infersweep.errors import SettingError
from infersweep.measure.block_run import run_block
from infersweep.measure.blocks import blocks_of
from infersweep.measure.spec import BlockSpec
from infersweep.pipeline import slurm_jobs
from infersweep.pipeline.slurm_jobs import BlockJob, SlurmJobs
from infersweep.schedulers import LOCAL, SCHEDULERS
from infersweep.store.gather import gather
from support.experiments import experiment
from support.project import QUICK

SLURM = SCHEDULERS["slurm"]


def block_of(**changes):
    made = experiment(QUICK | {"cluster": {"gpus_per_node": 8}} | changes)
    [block] = blocks_of(made.name, made.variants, made.targets, SLURM)
    return made, block


class Site:
    def __init__(self, folder, on_path):
        self.folder, self.on_path, self.said = folder, on_path, []
        self.made, block = block_of(sweep={"load.seed": [1, 2, 3]})
        (folder / "events").mkdir()
        spec = BlockSpec("r-1", block, LOCAL, folder, folder, frozenset(), None, None, (1, 2.0))
        self.job, self.names = BlockJob(spec, ["sbatch"], folder), [t.name for t in block.targets]
        self.jobs = SlurmJobs(self.said.append, latency_wait_s=0)
        on_path("sbatch", f"echo >>{folder}/count; echo Welcome; wc -l <{folder}/count")

    def end(self, state, *events):
        """Lets the job tell `events`, as kinds or (kind, index of the target), and end."""
        for event in events:
            kind, name = (
                (event, None) if isinstance(event, str) else (event[0], self.names[event[1]])
            )
            self.job.events.tell(kind, gpus=1, **({"name": name} if name else {}))
        self.on_path("squeue", f"echo '{self.job.id}|{state}'" if state else ":")
        self.jobs.advance([self.job])

    def failures(self):
        entries = gather(self.made, self.folder).entries
        return [entry.failure and entry.failure.error for entry in entries]


@pytest.fixture
def site(tmp_path, on_path, monkeypatch):
    monkeypatch.setattr(slurm_jobs, "_ASK_EVERY_S", 0)
    made = Site(tmp_path, on_path)
    made.jobs.advance([made.job])
    assert made.job.id == "1"
    return made


def test_a_point_that_fills_a_job_alone_fails_and_the_rest_get_another(site):
    site.end("TIMEOUT", "began", "launching", ("measuring", 0))
    assert (site.job.id, site.job.succeeded) == ("2", None)
    first, *others = site.failures()
    assert "time limit while measuring this alone; raise slurm.time" in first
    assert others == [None, None]

    assert run_block(site.job.spec, site.job.events, ())
    assert [bool(p.record) for p in gather(site.made, site.folder).points] == [False, True, True]


def test_a_point_cut_off_after_others_is_not_blamed_even_if_its_server_went_first(site):
    site.end("TIMEOUT", "began", ("measured", 0), ("measuring", 1), ("failed", 1), "stopped")
    assert (site.job.id, site.failures()) == ("2", [None] * 3)
    assert list(site.job.timeline().outcomes) == site.names[:1]


def test_a_server_that_never_starts_in_time_is_not_submitted_again(site):
    site.end("TIMEOUT", "began", "launching")
    assert (site.job.id, site.job.succeeded) == ("1", True)
    assert all("while starting; raise slurm.time" in error for error in site.failures())


@pytest.mark.parametrize("state", ["CANCELLED", "PREEMPTED", "NODE_FAIL", None])
def test_a_job_that_is_taken_away_ends_the_wait_and_blames_no_point(site, state):
    site.end(state, "began", ("measured", 0), ("measuring", 1))
    assert (site.job.id, site.job.succeeded, site.failures()) == ("1", False, [None] * 3)


@pytest.mark.parametrize("state", ["SUSPENDED", "COMPLETING", "PENDING", "REQUEUED"])
def test_a_job_that_may_go_on_is_waited_for(site, state):
    site.end(state, "began", "stopped")
    assert (site.job.id, site.job.succeeded) == ("1", None)


def test_an_outage_is_not_taken_for_the_end_of_a_job(site, on_path):
    on_path("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    site.jobs.advance([site.job])
    assert site.job.succeeded is None
    assert "unknown for now" in site.said[-1]


def test_a_job_that_ran_out_of_memory_names_the_setting(site):
    site.end("OUT_OF_MEMORY", "began", "launching")
    assert all("raise slurm.mem_mb" in error for error in site.failures())


def test_a_project_that_the_nodes_cannot_see_is_named(site):
    site.end("FAILED")
    assert all("file system that the nodes share" in error for error in site.failures())


def test_a_refusal_is_stored_with_its_remedy(site, on_path):
    on_path("sbatch", "echo 'sbatch: error: Invalid account or account/partition' >&2; exit 1")
    site.job.id = None
    site.jobs.advance([site.job])
    assert site.job.succeeded is False
    assert all("set slurm.account" in error for error in site.failures())


def test_a_point_longer_than_the_time_limit_is_refused_when_planned():
    load = {key: value for key, value in QUICK["load"].items() if key != "requests"}
    sweep = {"load.duration_s": [600, 1, 2]}
    _, block = block_of(load=load, sweep=sweep, slurm={"time": "00:01:00"})
    with pytest.raises(
        SettingError, match=r"duration_s=600 takes at least 600 s.*raise slurm.time"
    ):
        SLURM.submission(block)
    assert "--time=11" in SLURM.submission(
        block_of(load=load, sweep=sweep, slurm={"time": "11"})[1]
    )


def test_a_block_does_not_begin_a_point_that_its_job_has_no_time_for(tmp_path, monkeypatch):
    load = {key: value for key, value in QUICK["load"].items() if key != "requests"}
    made, block = block_of(load=load, sweep={"load.duration_s": [0.1, 30]})
    monkeypatch.setattr(type(LOCAL), "seconds_left", lambda *_: 29)
    spec = BlockSpec("r-1", block, LOCAL, tmp_path, tmp_path, frozenset(), None, None, (1, 2.0))
    assert not run_block(spec, BlockJob(spec, [], tmp_path).events, ())
    assert [bool(point.record) for point in gather(made, tmp_path).points] == [True, False]


@pytest.fixture
def sinfo(on_path):
    for name in ("sbatch", "squeue", "srun"):
        on_path(name, ":")
    on_path("sinfo", "echo 'routed|n1|96|n/a|infinite|gpu:a100-80gb:8(S:0-1)'")


def test_a_site_with_no_default_partition_is_left_to_choose(sinfo):
    assert SLURM.unmet_needs([block_of()[1]]) == []


def test_on_shared_nodes_a_job_gets_its_gpus_share_of_the_cpus(sinfo):
    server = QUICK["server"] | {"tensor_parallel": 2}
    slurm = {"exclusive": False, "gpu_type": "a100-80gb"}
    flags = SLURM.submission(block_of(server=server, slurm=slurm)[1])
    assert {"--cpus-per-task=24", "--gres=gpu:a100-80gb:2"} < set(flags)
    with pytest.raises(SettingError, match="would share one CPU"):
        SLURM.submission(block_of(server=server, slurm=slurm | {"cpus_per_task": 1})[1])

import pytest

from infersweep.model.records import Fingerprint
from infersweep.store.staleness import stale_reasons
from support.records import point_record

THEN = {"gpus": ["H100"], "engine_version": "1", "model_revision": "a"}
HERE = Fingerprint(gpus=["T4"], engine_version="2", model_revision="b")
GPU, VERSION, REVISION = "the GPU", "the engine's version", "the model's revision"


@pytest.mark.parametrize("cluster", ["slurm", "ray"])
@pytest.mark.parametrize(
    ("runtime", "seen"),
    [
        ({"kind": "host"}, {REVISION}),
        ({"kind": "docker", "image": "i"}, {REVISION}),
        ({"kind": "apptainer", "image": "i.sif"}, {REVISION, VERSION}),
    ],
)
def test_only_shared_files_on_this_machine_make_a_clusters_point_stale(cluster, runtime, seen):
    def changed(scheduler):
        provenance = {**THEN, "scheduler": scheduler}
        record = point_record(server={"runtime": runtime}, provenance=provenance)
        why = stale_reasons([("point", "server", record)], {"server": HERE})["point"]
        return {words for words in (GPU, VERSION, REVISION) if words in why}

    assert changed("local") == {GPU, VERSION, REVISION}
    assert changed(cluster) == seen

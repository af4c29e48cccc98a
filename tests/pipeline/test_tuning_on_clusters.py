"""A tuning's jobs side by side, under real Slurm and real Ray."""

import pytest

from support.project import eventually, new_project
from support.tunings import KNOWN_OPTIMUM, assert_found_the_optimum


@pytest.mark.parametrize(
    "profile", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("slurm", "ray")]
)
@pytest.mark.overnight
def test_a_cancelled_tuning_goes_on_and_finds_the_optimum(request, tmp_path, profile):
    cluster = request.getfixturevalue(f"{profile}_cluster")
    project = new_project(
        tmp_path / "project", cluster, profile=profile, cluster={"gpus_per_node": 2}
    )
    project.write(KNOWN_OPTIMUM)
    with project.running("infersweep", "run"):
        eventually(lambda: len(project.files()) >= 2)
        project.run("infersweep", "cancel")
    before = project.files()
    project.run("snakemake", "--profile", profile)
    assert before.items() <= project.files().items()
    assert_found_the_optimum(project)

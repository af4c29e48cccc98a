"""A built wheel carries all that a project needs, with no checkout beside it."""

import subprocess
import sys
import zipfile

import pytest

from support.needs import ROOT
from support.project import Project


@pytest.mark.slow
@pytest.mark.hub
def test_a_wheel_makes_a_project_that_runs(tmp_path):
    build = [sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    outside, project = Project(tmp_path), Project(tmp_path / "project")
    outside.variables = project.variables = {"PYTHONPATH": str(tmp_path / "site")}
    where = outside.run(sys.executable, "-c", "import infersweep; print(infersweep.__file__)")
    assert where.startswith(str(tmp_path))

    outside.run("infersweep", "init", "project")
    project.configure()
    project.write()
    project.run("snakemake", "--profile", "local")
    assert len(project.files()) == 1
    assert (project.root / "results/exp/report.html").exists()

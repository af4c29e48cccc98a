"""The host's programs, environments that exist, and environments built from pins."""

import os
import shutil
import sys
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import infersweep
from infersweep.errors import MeasurementError
from infersweep.launch.process import Allocation, Process
from infersweep.runtimes import installed_version, prepare_runtime, shown_argv, unmet_needs
from infersweep.runtimes.pip_settings import pip_settings_for_uv
from support.scripts import PYTHON_HEADER


@pytest.fixture
def environment(tmp_path, place_of):
    venv.create(tmp_path / "env", symlinks=True)
    return place_of(kind="venv", path=str(tmp_path / "env"))


def test_python_on_the_host_is_python3_where_there_is_no_other(host, on_path, monkeypatch):
    monkeypatch.setenv("PATH", str(on_path("python3", "echo three").parent))
    assert host.run("python") == (0, "three\n")


def test_a_missing_program_is_named_with_its_remedy(host, tmp_path):
    with pytest.raises(MeasurementError, match=r"`no-engine` is not on PATH\. Install it"):
        host.run("no-engine")
    (tmp_path / "start.sh").touch()
    assert "chmod +x" in unmet_needs(host.runtime, str(tmp_path / "start.sh"), "local")[0]
    assert unmet_needs(host.runtime, "sh", "local") == []


def test_a_program_that_cannot_be_executed_is_reported_at_the_start(host, on_path):
    on_path("broken", "").write_text("#!/no/such/interpreter\n")
    with pytest.raises(MeasurementError, match=r"could not be started.*broken"):
        host.run("broken")


def test_the_host_keeps_the_sites_python_path_but_not_ours(host, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{Path(infersweep.__file__).parents[1]}:/modules/vllm")
    assert host.run("sh", "-c", "echo $PYTHONPATH") == (0, "/modules/vllm\n")


def test_an_environment_runs_its_own_python_with_nothing_of_ours(environment, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(infersweep.__file__).parents[1]))
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    code = "import os, sys; print(sys.prefix, os.environ['VIRTUAL_ENV']); import infersweep"
    status, printed = environment.run("python", "-c", code)
    assert status == 1
    assert printed.split()[:2] == [str(environment.folder / "env")] * 2
    assert "No module named 'infersweep'" in printed


@pytest.mark.parametrize("wrapper", [(), ("env", "A=1")])
@pytest.mark.parametrize("header", ["#!/usr/bin/python3\n", PYTHON_HEADER], ids=["direct", "sh"])
def test_an_environment_never_runs_the_hosts_engine(environment, on_path, wrapper, header):
    on_path("engine", "").write_text(header)
    with pytest.raises(MeasurementError, match="has no `engine`"):
        environment.run(*wrapper, "engine")
    assert "has no `engine`" in unmet_needs(environment.runtime, "engine", "local")[0]


def test_system_tools_and_whole_paths_work_in_an_environment(environment, on_path):
    assert environment.run("sh", "-c", "command -v python") == (
        0,
        f"{environment.folder}/env/bin/python\n",
    )
    assert environment.run(str(on_path("start", "echo started"))) == (0, "started\n")


def test_a_missing_environment_is_refused_but_a_dry_run_shows_it(place_of):
    place = place_of(kind="venv", path="/no/env")
    shown = shown_argv(place.runtime, Allocation(), Process("p", ("vllm", "serve")))
    assert shown == ("/no/env/bin/vllm", "serve")
    assert "/no/env is no virtual or conda" in unmet_needs(place.runtime, "vllm", "local")[0]
    with pytest.raises(MeasurementError, match="no virtual or conda"):
        place.run("true")


def test_versions_are_read_from_pips_and_condas_records(place_of, tmp_path):
    (tmp_path / "lib/python3.12/site-packages/lm_eval-0.4.1+cpu.dist-info").mkdir(parents=True)
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/llama.cpp-9222-cpu_mkl_0.json").touch()
    runtime = place_of(kind="venv", path=str(tmp_path)).runtime
    versions = [installed_version(runtime, name) for name in ("LM-Eval", "llama.cpp", "lm")]
    assert versions == ["0.4.1+cpu", "9222", None]


@pytest.fixture
def pinned(tmp_path, place_of, monkeypatch):
    """Makes a runtime from pins, which can name `tiny` and its dependency `extra`."""
    (tmp_path / "wheels").mkdir()
    for name, requires in [("tiny", "Requires-Dist: extra\n"), ("extra", "")]:
        with zipfile.ZipFile(tmp_path / f"wheels/{name}-1.5-py3-none-any.whl", "w") as wheel:
            info = f"{name}-1.5.dist-info"
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.5\n{requires}"
            wheel.writestr(f"{name}.py", "def main(): print('hello')")
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main")
            wheel.writestr(f"{info}/RECORD", "")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.delenv("UV_FIND_LINKS", raising=False)

    def make(text, name="pins.txt", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return place_of(kind="venv", requirements=str(tmp_path / name))

    return make


def builds(runtime):
    said = []
    prepare_runtime(runtime, said.append)
    return sum(line.startswith("Building") for line in said)


def test_looking_at_pins_builds_nothing(pinned):
    runtime = pinned("tiny==1.5\n").runtime
    assert installed_version(runtime, "tiny") is None
    assert unmet_needs(runtime, "tiny", "local") == []
    assert not Path(os.environ["INFERSWEEP_CACHE"], "envs").exists()


@pytest.mark.parametrize(
    ("text", "name", "problem"),
    [
        ("tiny\r-r more.txt\r", "pins.txt", r"includes more\.txt"),
        ("# nothing\n\n", "pins.txt", "names no package"),
        ("dependencies: [llama.cpp]", "env.yaml", "conda environment"),
    ],
)
def test_a_file_that_is_no_whole_list_of_pins_is_refused(pinned, text, name, problem):
    with pytest.raises(MeasurementError, match=problem):
        builds(pinned(text, name).runtime)


def test_pips_mirror_reaches_uv_but_not_its_arguments(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nindex_url = http://me:pw@127.0.0.1/simple\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", "/a /b")
    monkeypatch.setenv("PIP_NO_INDEX", "0")
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    flags, variables = pip_settings_for_uv()
    assert flags == ()
    assert variables["UV_INDEX_URL"] == "http://me:pw@127.0.0.1/simple"
    assert variables["UV_FIND_LINKS"] == "/a,/b"


@pytest.mark.slow
def test_the_same_pins_are_built_once_even_by_two_runs_at_once(pinned):
    places = [pinned("tiny==1.5\n", name) for name in ("a.txt", "b.txt")]
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(builds, [place.runtime for place in places])) == 1
    assert places[1].run("tiny") == (0, "hello\n")
    assert installed_version(places[0].runtime, "extra") == "1.5"
    assert builds(pinned("extra==1.5\n").runtime) == 1


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["any", "pip"])
@pytest.mark.overnight
def test_the_no_deps_line_is_honoured_however_the_file_was_saved(pinned, monkeypatch, installer):
    if installer == "pip":
        monkeypatch.setattr("infersweep.runtimes.venv_build._find_uv", lambda: None)
    runtime = pinned("# infersweep: no-deps\r\n\r\ntiny==1.5\r\n", encoding="utf-16").runtime
    builds(runtime)
    assert [installed_version(runtime, name) for name in ("tiny", "extra")] == ["1.5", None]


@pytest.mark.slow
def test_a_failed_or_half_built_environment_is_built_again(pinned, tmp_path):
    place = pinned("tiny==1.5\n")
    shutil.move(tmp_path / "wheels/extra-1.5-py3-none-any.whl", tmp_path)
    with pytest.raises(MeasurementError, match=r"pins\.txt") as failure:
        builds(place.runtime)
    assert "extra" in failure.value.log_tail
    shutil.move(tmp_path / "extra-1.5-py3-none-any.whl", tmp_path / "wheels")
    assert builds(place.runtime) == 1

    [marker] = Path(os.environ["INFERSWEEP_CACHE"]).glob("envs/*/infersweep-built")
    marker.unlink()
    (marker.parent / "bin/tiny").unlink()
    assert installed_version(place.runtime, "tiny") is None
    assert place.run("tiny") == (0, "hello\n")

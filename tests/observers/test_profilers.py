import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from infersweep.config.observe import Profiler
from infersweep.engines import ENGINES
from infersweep.errors import SettingError
from infersweep.launch.process import Process
from infersweep.observers import (
    check_profilers,
    profiler_programs,
    unmet_by_profilers,
    with_profilers,
    wraps_server,
)
from infersweep.observers.flame_graph import draw
from infersweep.observers.perf import fold, read_counts
from support.experiments import settings
from support.watching import python_running, started, wait_for, watch

ROLES = {"engine": "trtllm", "model": "m", "roles": {"prefill": {}, "decode": {}}}
RANGES = {"kind": "nsys", "ranges": {"prefill": "10-30", "decode": "200-250"}}
SPINNER = """
import sys, time
print("ready")
sys.stdin.readline()
until = time.process_time() + 0.5
while time.process_time() < until: sum(range(9999)), bytes(1 << 20) * 40, time.sleep(0.0001)
print("done")
sys.stdin.readline()
"""


def profilers(*given):
    return [Profiler.model_validate(each) for each in given]


def install(folder, monkeypatch, name, script):
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("given", "sections", "key"),
    [
        (["perf"], {"server": {"engine": "external", "url": "http://h"}}, ""),
        (["perf", "perf"], {}, ".1"),
        (["wrapper"], {}, ".0"),
        ([{"kind": "perf", "command": ["time"]}], {}, ".0.command"),
        ([{"kind": "wrapper", "command": ["time"], "args": {"v": True}}], {}, ".0.args"),
        ([{"kind": "flamegraph", "args": {"all-cpus": True}}], {}, ".0.args.all-cpus"),
        ([{"kind": "nsys", "args": {"-o": "x"}}], {}, ".0.args.-o"),
        ([{"kind": "perf", "roles": ["router"]}], {}, ".0.roles"),
        ([{"kind": "nsys", "ranges": {"server": "1-2"}}], {}, ".0.ranges"),
        ([{"kind": "nsys", "ranges": {"ctx": "1-2"}}], {"server": ROLES}, ".0.ranges"),
        ([{"kind": "nsys", "ranges": {"decode": "30-10"}}], {"server": ROLES}, ".0.ranges.decode"),
    ],
)
def test_a_profiler_that_could_not_work_is_refused(given, sections, key):
    point = settings(observe={"profilers": given}, **sections)
    with pytest.raises(SettingError) as raised:
        check_profilers(point, ENGINES[point.server.engine])
    assert raised.value.key == f"observe.profilers{key}"


def test_dynamos_frontend_can_be_profiled_before_a_single_worker():
    on_router = {"profilers": [{"kind": "perf", "roles": ["router"]}]}
    point = settings(server={"engine": "dynamo"}, observe=on_router)
    check_profilers(point, ENGINES["dynamo"])
    with pytest.raises(SettingError, match="no process has the role router"):
        check_profilers(point, ENGINES["vllm"])


def test_nsys_captures_each_roles_range_in_one_file_per_rank():
    point = settings(server=ROLES, observe={"profilers": [RANGES]})
    check_profilers(point, ENGINES[point.server.engine])
    router = Process("router", ("route",), role="router")
    worker = Process("decode-0", ("launch", "serve"), {"A": "1"}, "decode", task_per_gpu=True)
    wrapped, same = with_profilers([worker, router], point.observe.profilers, Path("/r/100%"))
    assert same == router
    assert wrapped.argv == (
        *("nsys", "profile", "--output=/r/100%%/nsys-decode-0.rank%q{SLURM_PROCID}"),
        *("--force-overwrite=true", "--cuda-graph-trace=node", "--discard-environment=true"),
        *("--trace=cuda,nvtx,python-gil", "--capture-range=cudaProfilerApi"),
        *("--capture-range-end=stop", "launch", "serve"),
    )
    assert wrapped.env == {"A": "1"}
    assert wrapped.stop_signal == signal.SIGINT


def test_args_replace_the_defaults_of_nsys_and_the_first_profiler_is_outermost():
    both = profilers(
        {"kind": "wrapper", "command": ["strace", "-o", "{output}.txt", "a b; c"]},
        {"kind": "nsys", "args": {"-t": ["cuda", "mpi"], "discard-environment": False}},
        "perf",
    )
    (wrapped,) = with_profilers([Process("server", ("serve",))], both, Path("/r"))
    assert wrapped.argv[4:] == (
        *("strace", "-o", "/r/wrapper-server.txt", "a b; c", "nsys", "profile"),
        *("--output=/r/nsys-server", "--force-overwrite=true", "--cuda-graph-trace=node"),
        *("--trace=cuda,mpi", "serve"),
    )
    assert profiler_programs(both) == ["strace", "nsys"]
    assert (wraps_server(both), wraps_server(both[2:])) == (True, False)


def test_a_wrapper_that_changes_path_still_starts_the_runtimes_program(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "serve", 'printf "%s|" "$@"')
    wrapper = {"kind": "wrapper", "command": ["env", "PATH=/nowhere", "OUT={output}"]}
    process = Process("server", ("serve", "a b", "", "$HOME *"))
    (wrapped,) = with_profilers([process], profilers(wrapper), tmp_path)
    assert subprocess.check_output(wrapped.argv, text=True) == "a b||$HOME *|"


@pytest.mark.parametrize(("written", "missed"), [("counts", []), ("", ["wrapper"])])
def test_what_a_wrapper_wrote_is_listed_and_an_empty_file_is_a_miss(tmp_path, written, missed):
    (tmp_path / "wrapper-server.txt").write_text(written)
    watching = watch(tmp_path, {"profilers": [{"kind": "wrapper", "command": ["t", "{output}"]}]})
    with watching.window():
        pass
    seen, _ = watching.finish()
    assert (list(seen.not_captured), len(seen.files)) == (missed, 1 - len(missed))


def test_missing_host_tools_are_named_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    unmet_needs = unmet_by_profilers(profilers("perf", "flamegraph", "bpftrace", "nsys"))
    assert [lack.split()[0] for lack in unmet_needs] == ["perf", "bpftrace"]


def test_nsys_profiles_are_listed_and_summarised_and_a_missing_one_is_named(tmp_path, monkeypatch):
    table = 'Time (%),Total Time (ns),Instances,Name\n60.0,6000000,2,"gemm<int, 4>"\n'
    install(tmp_path, monkeypatch, "nsys", f"echo 'Processing...\n{table}'")
    for name in ("decode-1.rank0", "decode-1.rank1", "decode-10.rank0"):
        (tmp_path / f"nsys-{name}.nsys-rep").touch()
    handles = [started("decode-1", role="decode"), started("prefill-0", role="prefill")]
    watching = watch(tmp_path, {"profilers": [RANGES]}, handles=handles)
    with watching.window():
        pass
    seen, findings = watching.finish()
    assert list(seen.files) == ["nsys-decode-1.rank0.nsys-rep", "nsys-decode-1.rank1.nsys-rep"]
    kernel = {"time_share": 0.6, "total_ms": 6, "calls": 2}
    assert seen.details == {"nsys": {"decode-1: gemm<int, 4>": kernel}}
    assert seen.not_captured["nsys"].startswith("prefill-0: no profile")
    assert [finding.code for finding in findings] == ["profiled"]


def test_nsys_says_when_it_had_no_process_to_profile(tmp_path):
    only_prefill = {"kind": "nsys", "roles": ["prefill"]}
    watching = watch(tmp_path, {"profilers": [only_prefill]}, handles=[started(role="decode")])
    with watching.window():
        pass
    assert "no process" in watching.finish()[0].not_captured["nsys"]


def test_a_tool_that_can_not_attach_loses_no_measurement(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "perf", "echo 'Access is limited.' >&2; exit 255")
    watching = watch(tmp_path, {"profilers": ["perf"]}, handles=[started(pids=[os.getpid()])])
    with watching.window():
        pass
    seen, findings = watching.finish()
    assert seen.not_captured == {"perf": "server: it didn't attach: Access is limited."}
    assert [finding.code for finding in findings] == ["profiled"]


def test_an_attached_tool_ends_when_the_run_is_killed(tmp_path):
    code = (
        f"import sys; sys.path[:] = {sys.path!r}; from pathlib import Path\n"
        "from infersweep.observers.profiling import ECHO, Attachment\n"
        f"tool = Attachment([ECHO], Path({str(tmp_path / 'log')!r})); tool.wait_until_attached()\n"
        "print(); sys.stdin.read()"
    )
    with python_running(code) as run:
        (tool,) = psutil.Process(run.pid).children()

    def has_ended():
        try:
            return tool.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended)


def test_events_that_were_not_counted_are_not_zero():
    counts, uncounted = read_counts(
        "# started on Friday\n\n2.26;msec;task-clock:u;2259920;100.00;0.021;CPUs utilized\n"
        "400;;cycles:u;1;100.00;;\n600;;instructions:u;1;100.00;;\n;;;;;0.1;stalled\n"
        "<not supported>;;branches;0;100.00;;\n"
    )
    expected = {"task_clock_ms": 2.26, "cycles": 400, "instructions": 600}
    assert (counts, uncounted) == (expected | {"instructions_per_cycle": 1.5}, ["branches"])


def test_stacks_are_folded_from_the_root():
    sample = [
        "tokio worker \n",
        "\t  1a f(int) (/lib/a.so)\n",
        "\t  2b [unknown] (/lib/b.so)\n",
        "\n",
    ]
    assert fold(sample * 2) == {("tokio worker", "[b.so]", "f(int)"): 2}


def test_a_flame_graph_is_plain_svg_with_widths_by_samples():
    stacks = Counter({("main", "<script>\x01"): 3, ("main", "g"): 1})
    boxes = ElementTree.fromstring(draw(stacks, "a & b")).findall("{*}g")
    places = {box[0].text: (box[1].get("x"), box[1].get("width")) for box in boxes}
    assert places == {
        "all: 4 samples, 100.0%": ("0.0", "1200.0"),
        "main: 4 samples, 100.0%": ("0.0", "1200.0"),
        "<script>?: 3 samples, 75.0%": ("0.0", "900.0"),
        "g: 1 samples, 25.0%": ("900.0", "300.0"),
    }


def profile_spinner(folder, *given):
    with python_running(SPINNER) as spinner:
        watching = watch(folder, {"profilers": given}, handles=[started(pids=[spinner.pid])])
        with watching.window():
            spinner.stdin.write(b"\n")
            spinner.stdout.readline()
        return watching.finish()[0]


@pytest.mark.real("perf")
def test_real_perf_counts_and_samples_the_window(tmp_path):
    seen = profile_spinner(tmp_path, "perf", "flamegraph")
    assert seen.details["perf"]["server"]["task_clock_ms"] > 300
    assert sum(function["samples"] for function in seen.details["flamegraph"].values()) > 10
    assert len(ElementTree.parse(tmp_path / seen.files["flame graph of server"]).getroot()) > 5
    assert not list(tmp_path.glob("*.data"))


@pytest.mark.real("bpftrace")
def test_real_bpftrace_counts_by_thread(tmp_path):
    (figures,) = profile_spinner(tmp_path, "bpftrace").details["bpftrace"].values()
    assert figures["cpu_samples"] > 10
    assert figures["page_faults"] > 100


@pytest.mark.real("bpftrace")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_real_bpftrace_runs_the_users_script(tmp_path, encoding):
    script = tmp_path / "mine.bt"
    text = "// naps\r\nsoftware:cs:1 /{server}/ { @naps = count(); @cpus = hist(cpu); }\r\n"
    script.write_bytes(text.encode(encoding))
    seen = profile_spinner(tmp_path, {"kind": "bpftrace", "script": script})
    assert seen.details["bpftrace"]["server"]["naps"] >= 1

import subprocess
import sys
from pathlib import Path

INFERSWEEP = Path(sys.executable).with_name("infersweep")


def infersweep(folder, *arguments):
    return subprocess.run([INFERSWEEP, *arguments], cwd=folder, capture_output=True, text=True)


def test_import_reports_the_good_file_and_exits_with_2_for_the_bad_one(fixtures, tmp_path):
    files = [fixtures / "bench_serve_all_failed.json", fixtures / "bench_throughput.json"]
    done = infersweep(tmp_path, "import", *files, "--name", "old", "--set", "hardware=rack7")
    assert done.returncode == 2
    assert "every request failed" in " ".join(done.stderr.split())
    assert "1 refused, 1 added" in done.stdout
    assert "rack7" in (tmp_path / "results/old/summary.md").read_text()


def test_what_convert_prints_can_be_run(fixtures, tmp_path):
    printed = infersweep(tmp_path, "convert", fixtures / "trtllm_job.yaml").stdout
    (tmp_path / "mine.yaml").write_text(printed)
    done = infersweep(tmp_path, "run", "mine.yaml", "--profile", "slurm", "--dry-run")
    assert done.returncode == 0, done.stderr
    assert "--time=720 " in done.stdout
    assert "numactl -m 0,1 trtllm-serve /models/tiny" in done.stdout

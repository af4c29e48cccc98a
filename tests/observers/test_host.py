from collections import namedtuple

import pytest

from infersweep.observers import host
from infersweep.observers.observer import Notes

Times = namedtuple("Times", "user nice system steal")


@pytest.mark.parametrize(("own_cpu_s", "codes"), [(4, ["busy_host"]), (15, [])])
def test_others_that_take_most_of_the_cpus_are_named(tmp_path, monkeypatch, own_cpu_s, codes):
    now = [0]
    monkeypatch.setattr(host.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(host.psutil, "cpu_times", lambda percpu: [Times(now[0], 0, 0, 0)] * 4)
    load, notes = host.HostLoad(), Notes(tmp_path)
    now[0] = 10
    load.stop()
    load.report(notes, own_cpu_s)
    assert [finding.code for finding in notes.findings] == codes
    cores = notes.observations.details["processes"]["all others"]["cpu_cores_mean"]
    assert cores == (20 - own_cpu_s) / 10

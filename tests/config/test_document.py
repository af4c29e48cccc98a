"""Files as people really save them."""

import codecs

import pytest

from infersweep.config.document import read_table
from infersweep.errors import UsageError
from support.experiments import experiment

TEXT = "description: café\nserver:\n  engine: sim\n\nload:\n  concurrency: 4\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        f"---\n# a comment\n{TEXT}...\n".encode(),
        '{"description": "café", "server": {"engine": "sim"}, "load": {"concurrency": 4}}'.encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (file := tmp_path / "e.yaml").write_bytes(content)
    expected = {"description": "café", "server": {"engine": "sim"}, "load": {"concurrency": 4}}
    assert read_table(file) == expected


def test_values_that_older_yaml_misreads():
    settings = (
        experiment("""
        slurm: {time: 12:00:00, account: 0123, partition: no}
        server: {engine: sim, build: 2026-01-02, env: {COUNTRY: NO, N: 9.0}}
        load: {requests: 1e3, concurrency: "64", stream: no, seed: "1e2"}
    """)
        .targets[0]
        .settings
    )
    assert (settings.slurm.time, settings.slurm.account) == ("12:00:00", "0123")
    assert (settings.slurm.partition, settings.server.build) == ("no", "2026-01-02")
    assert settings.server.env == {"COUNTRY": "NO", "N": "9.0"}
    load = settings.load
    assert (load.requests, load.concurrency, load.stream, load.seed) == (1000, 64, False, 100)


def test_anchors_and_merge_keys_work():
    made = experiment("""
        server: {engine: sim}
        variants:
          a: &a {server.args.tpot-ms: 2, server.args.ttft-ms: 3}
          b: {<<: *a, server.args.ttft-ms: 4}
    """)
    assert made.targets[1].settings.server.args == {"tpot-ms": 2, "ttft-ms": 4}


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: 2\na: 3\n", r"e.yaml:3: a: written twice, first at .*e.yaml:1"),
        (b"a:\n\tb: 1\n", "e.yaml:2: .*spaces, not tabs"),
        (b"a: [1, 2\nb: 3\n", "e.yaml:2: not valid YAML"),
        ("a: 1\nb: café\n".encode("cp1252"), "e.yaml:2: this is not UTF-8"),
        (b"- a\n- b\n", "expected `key: value`"),
        (b"a: 1\n---\nb: 2\n", "e.yaml:2: not valid YAML"),
        (b"a: !!python/object:os.system x\n", "unknown tag"),
        (b"a: &a [*a]\n", "nested deeper than the limit"),
        (b"a: " + b"[" * 5000 + b"]" * 5000, "nested deeper than the limit"),
        (BOMB.encode(), "aliases written out"),
        (b"#" * (2 << 20), "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, content, message):
    (file := tmp_path / "e.yaml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_table(file)

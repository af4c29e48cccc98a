"""Reads what can change under unchanged settings: engine, image, model and GPUs."""

from collections.abc import Iterable

from infersweep.config.server import Server
from infersweep.engines import ENGINES
from infersweep.launch.process import Session
from infersweep.launch.revision import model_revision
from infersweep.model.records import Fingerprint
from infersweep.observers.machine import describe_machine
from infersweep.plan.targets import Target
from infersweep.runtimes import installed_version, local_image_digest

_PRINT_VERSION = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"


def fingerprints_here(targets: Iterable[Target]) -> dict[str, Fingerprint]:
    """By server id: what this machine can tell without starting anything."""
    servers = {target.server_id: target.settings.server for target in targets}
    runtimes: dict[str, tuple[str | None, str | None, str | None]] = {}
    found = {}
    for server_id, server in servers.items():
        if not uses_this_machine(server):
            continue
        packages = _packages(server)
        if (key := repr((server.runtime, packages, _search_paths(server)))) not in runtimes:
            version, workers = (_installed(server, package) for package in packages)
            runtimes[key] = version, workers, local_image_digest(server.runtime)
        found[server_id] = _fingerprint(server, *runtimes[key])
    return found


def fingerprint_at_launch(server: Server, session: Session) -> Fingerprint:
    if not uses_this_machine(server):
        return Fingerprint()
    engine = ENGINES[server.engine]
    paths = _search_paths(server)
    prefix = ("env", *paths) if paths else ()

    def version_of(package: str | None) -> str | None:
        if not package:
            return None
        probe = (*prefix, "python3", "-c", _PRINT_VERSION, package)
        return _installed(server, package) or _last_line(session.output(probe))

    version, workers = map(version_of, _packages(server))
    if not version and engine.version_argv:
        lines = (session.output((*prefix, *engine.version_argv)) or "").splitlines()
        version = next(
            (line.partition(":")[2].strip() for line in lines if "version:" in line), None
        )
    return _fingerprint(server, version, workers, session.image_digest)


def uses_this_machine(server: Server) -> bool:
    return ENGINES[server.engine].uses_this_machine


def _packages(server: Server) -> tuple[str | None, str | None]:
    engine = ENGINES[server.engine]
    return engine.package, engine.worker_package(server)


def _installed(server: Server, package: str | None) -> str | None:
    if package and not _search_paths(server):
        return installed_version(server.runtime, package)
    return None


def _search_paths(server: Server) -> list[str]:
    """With these set, the engine may be another than its runtime's own."""
    return [f"{name}={server.env[name]}" for name in ("PATH", "PYTHONPATH") if server.env.get(name)]


def _fingerprint(
    server: Server, version: str | None, worker_version: str | None, image_digest: str | None
) -> Fingerprint:
    revision = server.args.get("revision") or server.config.get("revision")
    # With a cache of its own, a hub model's revision in ours says nothing.
    has_own_cache = not server.env.keys().isdisjoint({"HF_HOME", "HF_HUB_CACHE"})
    model = (
        server.model if server.model and (server.model.path.exists() or not has_own_cache) else None
    )
    gpus = describe_machine().gpus
    return Fingerprint(
        engine_version=version,
        worker_version=worker_version,
        image_digest=image_digest,
        model_revision=model and model_revision(model, revision and str(revision)),
        gpus=list(gpus) if gpus else None,
    )


def _last_line(text: str | None) -> str | None:
    return text.strip().rpartition("\n")[2] or None if text else None

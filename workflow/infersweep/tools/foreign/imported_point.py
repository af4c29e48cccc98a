"""Makes a point out of another tool's run."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from infersweep import __version__
from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.disk import file_sha256
from infersweep.model.deviations import in_words
from infersweep.model.findings import Problem
from infersweep.model.records import Imported, PointRecord, Provenance, Validity
from infersweep.plan.identity import digest
from infersweep.tools.foreign.import_settings import gpu_count, nested_settings
from infersweep.tools.harness.tool import Tool, ToolRun


def identity_of_run(tool: Tool, run: ToolRun) -> dict[str, Any]:
    """The run's own data alone, so that neither a copy nor other labels make it count twice."""
    return {"imported": tool.name, "run": digest(_canonical(run.document))}


def _canonical(value: Any) -> Any:
    """The same for a file that another program has saved again."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if isinstance(value, str):
        return value.encode("ascii", "ignore").decode()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.12g}" if abs(value) < 1e308 else "inf"
    return value


def point_of(
    tool: Tool,
    run: ToolRun,
    identity: dict[str, Any],
    given: dict[str, Any],
    file: Path,
    experiment: str,
    variant: str,
) -> PointRecord:
    """As a first repeat."""
    run.settings["load.client"] = tool.key
    for path, value in given.items():
        if (told := run.settings.get(path)) is not None and told != value:
            run.notes.append(f"The file says that {path} is {as_text(told)}; --set changed it.")
    settings = nested_settings(run.settings | given)
    tool.complete(run, settings["load"])
    _judge_errors(run, settings["load"])
    return PointRecord(
        id=digest(identity),
        experiment=experiment,
        variant=variant,
        repeat=1,
        simulated=False,
        settings=settings,
        identity=identity,
        provenance=Provenance(
            infersweep_version=__version__,
            client_version=run.client_version,
            engine_version=run.engine_version,
            gpu_count=run.gpu_count or gpu_count(settings["server"]),
        ),
        requests=run.requests,
        metrics=run.metrics,
        validity=Validity.of(run.findings),
        workload={"given_settings": given} if given else {},
        imported=Imported(
            tool=tool.name,
            file=file.name,
            sha256=file_sha256(file),
            dated=_date_in(run.document),
            imported_at=datetime.now(UTC).isoformat(timespec="microseconds"),
            notes=run.notes,
            deviations=[deviation.code for deviation in run.deviations],
            unlike_metrics=in_words(run.deviations),
        ),
    )


def _date_in(document: Any) -> str | None:
    """vLLM's `date`, or the `start_time` of aiperf and GuideLLM."""
    told = (
        document.get("date") or document.get("start_time") if isinstance(document, dict) else None
    )
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(told, str):
            return datetime.fromisoformat(told).isoformat()
        if isinstance(told, int | float):
            return datetime.fromtimestamp(told, UTC).isoformat()
    return None


def _judge_errors(run: ToolRun, load: dict[str, Any]) -> None:
    requests = run.requests
    sent = load.get("requests")
    if requests.attempted is None and requests.succeeded and sent and sent >= requests.succeeded:
        requests.attempted, requests.failed = sent, sent - requests.succeeded
    limit = load.get("max_error_rate", Load.model_fields["max_error_rate"].default)
    if requests.failed and requests.attempted and requests.failed / requests.attempted > limit:
        message = (
            f"{requests.failed:,} of {requests.attempted:,} requests failed, above the limit of "
            f"{limit * 100:g}%."
        )
        remedy = "Measure again, or import with --set load.max_error_rate."
        run.findings.append(Problem.ERRORS.found(message, remedy))

"""Makes a point out of another tool's run."""

import math
from typing import Any

from infersweep import __version__
from infersweep.config.load import Load
from infersweep.config.passthrough import as_text
from infersweep.foreign.import_settings import gpu_count, nested_settings
from infersweep.foreign.readers.run import ForeignRun
from infersweep.foreign.readers.vllm import THROUGHPUT_TOOL
from infersweep.launch.observation import Finding
from infersweep.plan.identity import digest
from infersweep.store.record import Imported, PointRecord, Provenance, Validity

GIVEN = "given_settings"  # in a point's `workload`: what `--set` said
_LENGTH_TOLERANCE = 0.02  # tokenizers add a token or two to a prompt


def identity_of_run(run: ForeignRun) -> dict[str, Any]:
    """The run's own data alone, so that neither a copy nor other labels make it count twice."""
    return {"imported": run.tool, "run": digest(_canonical(run.document))}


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
    run: ForeignRun, given: dict[str, Any], source: Imported, experiment: str, variant: str
) -> PointRecord:
    """As a first repeat. `source` names the file."""
    for path, value in given.items():
        if (told := run.settings.get(path)) is not None and told != value:
            run.notes.append(f"The file says that {path} is {as_text(told)}; --set changed it.")
    settings = nested_settings(run.settings | given)
    if run.tool == THROUGHPUT_TOOL:
        _split_tokens(run, settings["load"])
    _judge_errors(run, settings["load"])
    identity = identity_of_run(run)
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
        workload={GIVEN: given} if given else {},
        imported=source.model_copy(update={"notes": run.notes, "unlike_metrics": run.unlike}),
    )


def _judge_errors(run: ForeignRun, load: dict[str, Any]) -> None:
    requests = run.requests
    sent = load.get("requests")
    if requests.attempted is None and requests.succeeded and sent and sent >= requests.succeeded:
        requests.attempted, requests.failed = sent, sent - requests.succeeded
    limit = load.get("max_error_rate", Load.model_fields["max_error_rate"].default)
    if requests.failed and requests.attempted and requests.failed / requests.attempted > limit:
        message = (
            f"{requests.failed:,} of {requests.attempted:,} requests failed, above the limit of "
            f"{limit * 100:g}%. Measure again, or import with --set load.max_error_rate."
        )
        run.findings.append(Finding(code="errors", message=message))


def _split_tokens(run: ForeignRun, load: dict[str, Any]) -> None:
    """Such a file has one token total. A known output length splits it, if the total agrees."""
    prompt, output = load.get("input_tokens"), load.get("output_tokens")
    requests, total = run.requests.succeeded, run.total_tokens
    if not (isinstance(output, int) and requests and total):
        run.notes.append("The output rate is unknown; --set load.output_tokens=N gives it.")
        return
    each = total / requests
    agrees = each > output
    if isinstance(prompt, int):
        agrees &= math.isclose(each, prompt + output, rel_tol=_LENGTH_TOLERANCE, abs_tol=2)
    if not agrees:
        message = (
            f"The file has {each:g} tokens per request, prompt and output, which doesn't fit the "
            "lengths given. vLLM may have run its default ones; import with those that ran."
        )
        run.findings.append(Finding(code="prompt_length", message=message))
        return
    run.metrics.output_tokens, run.metrics.input_tokens = (
        requests * output,
        total - requests * output,
    )
    run.notes.append("The output tokens are the requests times the length that --set gave.")
    run.work_out_rates()

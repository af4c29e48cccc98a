"""Puts the judgements of a mix's classes together with that of the whole."""

from collections.abc import Iterable, Iterator, Mapping, Set

from infersweep.audit.evidence import Evidence
from infersweep.model.findings import Finding, Problem
from infersweep.model.judgement import Attainment, ClassOutcome, Judgement
from infersweep.model.measurement import Requests
from infersweep.model.metric import MIX, STEADY
from infersweep.model.metrics import METRICS

_SHARE_OFF_BY, _SHARE_FLOOR_REQUESTS = 0.1, 3
_NO_SAMPLES = "no samples tell the classes apart"
_NO_WINDOW = Attainment(None, ("it has too few requests in the steady window",))
# A class that has no limits keeps them with every request that succeeds.
_GOODPUT = {
    "goodput_requests_per_s": "requests_per_s",
    "goodput_tokens_per_s": "output_tokens_per_s",
}


def shares_missed(evidence: Evidence) -> Iterator[Finding]:
    """Under a duration, the end can cut off more of one class's sessions than of another's."""
    weights = {name: float(keys.get("weight", 1)) for name, keys in evidence.load.mix.items()}
    for name, (chosen, _) in evidence.classes.items():
        share = weights[name] / sum(weights.values())
        asked = share * len(chosen)
        if abs(chosen.sum() - asked) > max(_SHARE_FLOOR_REQUESTS, _SHARE_OFF_BY * asked):
            yield Problem.LOAD_NOT_REACHED.found(
                f"The class {name} had {chosen.mean():.0%} of the requests where {share:.0%} were "
                "asked, so the figures are those of another mix.",
                "Send requests for much longer than a session takes, or set load.requests.",
                spoils=(),
            )


def naming_classes(found: Mapping[str, list[Finding]]) -> dict[str, list[Finding]]:
    """A finding that all classes have in the same words is about none of them."""

    def named(name: str, finding: Finding) -> Finding:
        if all(finding in others for others in found.values()):
            return finding
        return finding.model_copy(update={"message": f"In the class {name}: {finding.message}"})

    return {name: [named(name, each) for each in findings] for name, findings in found.items()}


def on_every_class(shared: list[Finding], classes: Iterable[str]) -> Iterator[Finding]:
    """The findings about the whole load, which also name what they spoil in each class."""
    for finding in shared:
        own = [f"{MIX}{name}.{figure}" for name in classes for figure in finding.spoils]
        figures = sorted({*finding.spoils, *own})
        yield finding.model_copy(update={"figures": figures}) if own else finding


def of_the_whole(found: Mapping[str, list[Finding]]) -> list[Finding]:
    """The figures of all requests together have a class's faults in them, in any statistic."""
    spoiled: dict[tuple[str, str], set[str]] = {}
    for name, findings in found.items():
        for finding in findings:
            figures = spoiled.setdefault((finding.code, finding.message), set())
            figures |= {f"{MIX}{name}.{figure}" for figure in finding.spoils}
            figures |= {figure.removeprefix(STEADY).partition(".")[0] for figure in finding.spoils}
    return [
        Finding(code=code, message=message, figures=sorted(figures))
        for (code, message), figures in spoiled.items()
    ]


def combined(
    whole: Judgement,
    classes: Mapping[str, Judgement],
    requests: Mapping[str, Requests],
    generating: Set[str],
) -> Judgement:
    """A class's `values` hold all of its figures."""
    values = {name: value for name, value in whole.values.items() if METRICS[name].needs != "slo"}
    if whole.slo:
        values |= _goodput(classes, requests, generating)
    for name, judged in classes.items():
        named = {f"{MIX}{name}.{figure}": value for figure, value in judged.values.items()}
        values |= {figure: value for figure, value in named.items() if figure in METRICS}
    return Judgement(
        valid=any(judged.valid for judged in classes.values()) if classes else whole.valid,
        findings=whole.findings,
        values=values,
        window_s=whole.window_s,
        slo=_of_all(whole.slo, {name: judged.slo for name, judged in classes.items()}),
        steady_slo=_of_all(
            whole.steady_slo,
            {name: each.steady_slo or (each.slo and _NO_WINDOW) for name, each in classes.items()},
        ),
        classes={
            name: ClassOutcome(
                requests[name].attempted or 0, requests[name].succeeded or 0, each.slo
            )
            for name, each in classes.items()
        },
    )


def _of_all(
    whole: Attainment | None, classes: Mapping[str, Attainment | None]
) -> Attainment | None:
    """One miss is a miss. Short of that, one doubt leaves it unknown."""
    if whole is None:
        return None
    if not classes:
        return Attainment(False if whole.met is False else None, (*whole.problems, _NO_SAMPLES))
    outcomes = {"": whole} | {name: each for name, each in classes.items() if each}
    answers = {each.met for each in outcomes.values()}
    met = False if False in answers else None if None in answers else True
    problems = [
        f"{name}: {problem}" if name else problem
        for name, each in outcomes.items()
        for problem in each.problems
        if each.met is met and not (name and problem in whole.problems)
    ]
    return Attainment(met, tuple(problems))


def _goodput(
    classes: Mapping[str, Judgement], requests: Mapping[str, Requests], generating: Set[str]
) -> dict[str, float]:
    """Each request is held to its own class's limits."""
    values = {}
    for prefix in ("", STEADY):
        for figure, plain in _GOODPUT.items():
            parts = [
                each.values.get(prefix + (figure if each.slo else plain))
                for name, each in classes.items()
                if name in generating or plain == "requests_per_s"
            ]
            if parts and None not in parts:
                values[prefix + figure] = sum(filter(None, parts))
    kept = [
        each.values.get("slo_attainment", float("nan")) * (requests[name].attempted or 0)
        if each.slo
        else requests[name].succeeded or 0
        for name, each in classes.items()
    ]
    if classes and (total := sum(kept)) >= 0:
        values["slo_attainment"] = total / sum(each.attempted or 0 for each in requests.values())
    return values

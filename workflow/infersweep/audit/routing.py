"""Tells whether a router spread the load over its replicas, by the replicas' own counters."""

import math
import re

from infersweep.engines import ENGINES
from infersweep.model.findings import Finding, Problem
from infersweep.model.records import PointRecord

_REPLICA = re.compile(r"(.+)-\d+")
_FAIR_SHARES = 1.5  # that the busiest replica may get
_CHANCE_DEVIATIONS = 3


def uneven_routing(record: PointRecord) -> Finding | None:
    pools: dict[str, dict[str, float]] = {}
    for name, figures in record.observed.details.get("metrics", {}).items():
        tokens = figures.get("prompt_tokens", figures.get("output_tokens"))
        if tokens is not None and (replica := _REPLICA.fullmatch(name)):
            pools.setdefault(replica[1], {})[name] = tokens
    requests = record.requests.succeeded
    if not requests or record.view.load.concurrency == 1:  # one stream keeps one replica busy
        return None
    for pool in pools.values():
        if len(pool) < 2 or not (total := sum(pool.values())):
            continue
        fair, most, least = 1 / len(pool), max(pool.values()) / total, min(pool.values()) / total
        chance = _CHANCE_DEVIATIONS * math.sqrt(fair * (1 - fair) / requests)
        if most > max(_FAIR_SHARES * fair, fair + chance) or least < min(fair / 4, fair - chance):
            shares = ", ".join(f"{name} {tokens / total:.0%}" for name, tokens in pool.items())
            return _finding(record, shares)
    return None


def _finding(record: PointRecord, shares: str) -> Finding:
    server = record.view.server
    cause = f"The router spread the work unevenly ({shares}), so some replicas stood idle."
    if not (engine := ENGINES.get(server.engine or "")) or not engine.router_policy:
        return Problem.UNEVEN_ROUTING.found(cause)
    flag, default, even = engine.router_policy
    policy = server.router.args.get(flag) or server.router.args.get(flag.replace("-", "_"), default)
    return Problem.UNEVEN_ROUTING.found(
        f"{cause} Its policy is {policy}.",
        f"To use them all, set server.router.args.{flag}: {even}.",
    )

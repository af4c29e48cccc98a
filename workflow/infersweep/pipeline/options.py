"""What a user asks of one run, from the command line or from `snakemake --config`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.config.document import YamlTable, parse
from infersweep.config.overrides import from_options
from infersweep.config.site import Site, read_site


@dataclass(frozen=True)
class RunOptions:
    site: Site
    results: Path
    experiments: tuple[str, ...]
    sets: YamlTable = field(default_factory=YamlTable)
    sweeps: YamlTable = field(default_factory=YamlTable)
    redo: tuple[str, ...] = ()
    skip_failed: bool = False
    only: frozenset[tuple[str, str]] | None = None  # (experiment, name); None asks for all
    reports: bool = True  # a step of `bisect` leaves the experiment's reports as they are
    table: YamlTable | None = None  # stands for the one experiment's file

    @classmethod
    def from_command_line(
        cls,
        experiments: list[str] | None,
        results: Path | None,
        sets: list[str] | None = None,
        sweeps: list[str] | None = None,
        **rest: Any,
    ) -> "RunOptions":
        site = read_site()
        return cls(
            site,
            results.absolute() if results else site.results,
            tuple(experiments or site.experiments),
            from_options("--set", sets or []),
            from_options("--sweep", sweeps or []),
            **rest,
        )

    @classmethod
    def from_snakemake(cls, config: Mapping[str, Any]) -> "RunOptions":
        """`redo` and `skip_failed` act as the options do; other keys are config.yaml's."""
        keys = dict(config)
        redo, skip_failed = keys.pop("redo", None) or [], keys.pop("skip_failed", False)
        text = json.dumps(keys, ensure_ascii=False)
        site = read_site(overrides=parse(text, "--config", Path.cwd(), numbered=False))
        return cls(
            site,
            site.results,
            site.experiments,
            redo=tuple(map(str, redo if isinstance(redo, list) else [redo])),
            skip_failed=str(skip_failed).lower() in ("true", "1", "yes"),
        )

"""A project's config folder: config.yaml, datasets.yaml, and the experiment files they name."""

import glob
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.config.datasets import Catalog, NamedDataset
from infersweep.config.document import YamlTable, read_table
from infersweep.config.experiment import SiteFile, SiteSettings
from infersweep.config.mistakes import did_you_mean, validate
from infersweep.config.overrides import nest, overlay
from infersweep.config.paths import absolute
from infersweep.errors import UsageError
from infersweep.terminal import shown

SITE_FILE = Path("config/config.yaml")
SUFFIXES = (".yaml", ".yml")
_SHIPPED_DATASETS = Path(__file__).with_name("datasets.yaml")


@dataclass(frozen=True)
class Site:
    root: Path
    experiments: tuple[str, ...]  # absolute
    results: Path
    profile: str
    inherited: YamlTable  # the settings that experiments start from
    catalog: Catalog


def project_root() -> Path:
    """The working folder or, as git finds its repository, the project above it."""
    if not SITE_FILE.exists():
        for folder in Path.cwd().parents:
            with suppress(OSError):
                is_ours = b"infersweep" in (folder / "Snakefile").read_bytes()
                if is_ours and (folder / SITE_FILE).exists():
                    return folder
    return Path()


def read_site(root: Path | None = None, overrides: YamlTable | None = None) -> Site:
    """The project in `root`. Outside a project, every setting has its default."""
    root = root or project_root()
    file = root / SITE_FILE
    table = overlay(
        read_table(file) if file.exists() else YamlTable(), nest(overrides or YamlTable())
    )
    settings = validate(SiteFile, table, file)
    named = table.get("experiments", [])
    return Site(
        root=root.absolute(),
        experiments=tuple(
            _pattern(name) for name in (named if isinstance(named, list) else [named])
        ),
        results=absolute(_text(table["results"]) if "results" in table else root / "results"),
        profile=settings.profile,
        inherited=table.only(SiteSettings.model_fields),
        catalog=Catalog(folder=root.absolute() / "datasets", entries=_named_datasets(file)),
    )


def _text(value: object) -> str:
    return value if isinstance(value, str) else str(value)


def _pattern(written: object) -> str:
    path = absolute(_text(written))
    if path.exists() or not glob.has_magic(str(written)):
        return str(path)
    # Only what the user wrote is a pattern; the project's own folder may hold [ or *.
    return str(Path(glob.escape(str(getattr(written, "folder", Path.cwd())))) / str(written))


def _named_datasets(site_file: Path) -> dict[str, NamedDataset]:
    entries: dict[str, NamedDataset] = {}
    for file in (_SHIPPED_DATASETS, site_file.with_name("datasets.yaml")):
        if file.exists():
            table = read_table(file)
            for name, entry in table.items():
                if not isinstance(entry, YamlTable) or not re.fullmatch(r"\w[\w.-]*", name):
                    raise UsageError(
                        f"{table.origins[name]}: {name}: expected a plain name, and under it "
                        "`url`, `format` and `sha256`"
                    )
                entries[name] = validate(NamedDataset, entry, table.origins[name])
    return entries


def experiment_files(names: Iterable[str], site: Site) -> list[Path]:
    """The files behind paths, folders, globs and the bare names of config/experiments/."""
    examples = site.root / SITE_FILE.parent / "experiments"
    files: dict[Path, Path] = {}
    for name in names:
        found = _files_named(name, examples)
        if not found and Path(name).is_dir():
            raise UsageError(f"{name}: this folder has no .yaml file")
        if not found:
            near = [*(path.stem for path in _in(examples)), *map(str, _in(Path(name).parent))]
            raise UsageError(f"{name}: no such experiment{did_you_mean(name, near)}")
        for file in found:
            files.setdefault(file.resolve(), _short(file))
    return list(files.values())


def _files_named(name: str, examples: Path) -> list[Path]:
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    if found := _in(path):
        return found
    if glob.has_magic(name):
        return [Path(match) for match in sorted(glob.glob(name, recursive=True))]  # noqa: PTH207
    return [file for file in _in(examples) if file.stem == name]


def _in(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [file for file in files if file.suffix in SUFFIXES and not file.name.startswith(".")]


def _short(path: Path) -> Path:
    """The path as messages should show it."""
    return shown(absolute(path))

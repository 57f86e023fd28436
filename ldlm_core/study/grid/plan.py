"""Turn a grid file into checked cells, and find what each one needs and where its result goes.

A cell is one named experiment. The file's format is that of `study.sweeps`.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ldlm_core.data import load_corpus
from ldlm_core.data.builtin import is_on_disk
from ldlm_core.data.corpus import BUILT_IN
from ldlm_core.errors import InputError, did_you_mean, first_line
from ldlm_core.evaluation.scores import SCORING_VERSION
from ldlm_core.models.files import key_of, read_record, reading
from ldlm_core.models.pretrained import SHORT_NAMES, find_model, is_downloaded, shortest_name
from ldlm_core.study.config import (
    MODELS,
    Config,
    idle_settings,
    is_active,
    keyed_settings,
    plugin_digests,
    stored_settings,
)
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.corpora import CORPUS_SETTINGS, load_training_corpus
from ldlm_core.study.experiment.keys import scoring_folder, with_classifier
from ldlm_core.study.grid import DATA
from ldlm_core.study.sweeps import Changes, expand, flatten, refuse

Download = tuple[str, str]  # a setting, and the name of the corpus or model that it asks for

_SECTIONS = ("base", "cells")
_SCALAR_SETTINGS = Config.model_fields.keys() - {"extra_metrics"}
_PATH_SETTINGS = ("dataset", "init_from", *MODELS)
_SAFE_NAME = re.compile(r"[A-Za-z0-9]([\w.-]{0,98}\w)?", re.ASCII)


@dataclass(frozen=True)
class Grid:
    """A grid holds the checked cells of one file, by name."""

    name: str
    cells: dict[str, Config]  # with absolute paths
    written: dict[str, Changes]  # as the file has them, but with absolute paths cut to a name


# Reading the file


def read_grid(path: str | os.PathLike[str]) -> Grid:
    """Read a grid file, or refuse it with all of its problems. No data or model is read."""
    file = Path(path).expanduser().absolute()
    if os.fspath(path) == "thesis" and not file.is_file():
        file = DATA / "grid-thesis.yaml"
    written, problems = _read_cells(file)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # plugins may be in modules beside the grid file
    cells, faults = {}, {}
    for name, as_written in written.items():
        settings = _with_absolute_paths(as_written, file.parent)
        config, faults[name] = _configure(settings)
        faults[name] += _grid_only_problems(settings)
        if config:
            cells[name] = config
    # A setting of the base may be meant for only those cells that have its feature.
    idle = {name: idle_settings(config) for name, config in cells.items()}
    for name, own in idle.items():
        for setting, feature in own.items():
            if not any(is_active(config, setting) for config in cells.values()):
                faults[name].append(
                    f"{setting} has no effect without {feature}. Set both, or neither."
                )
        cells[name] = cells[name].replace(**dict.fromkeys(own))
    problems += group_by_problem(faults)
    problems += _duplicates({name: key_of(_identity(c)) for name, c in cells.items()})
    refuse(f"The grid {file} can't be run", problems)
    return Grid(file.stem, cells, {name: _without_paths(own) for name, own in written.items()})


def group_by_problem(faults: Mapping[str, Collection[str]]) -> list[str]:
    """List each problem once, after the names of the cells that have it."""
    cells_with = defaultdict(list)
    for name, problems in faults.items():
        for problem in problems:
            cells_with[problem].append(name)

    def listing(names: list[str]) -> str:
        if len(names) == len(faults) > 1:
            return "Every cell"
        return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")

    return [f"{listing(names)}: {problem}" for problem, names in cells_with.items()]


def _read_cells(file: Path) -> tuple[dict[str, Changes], list[str]]:
    """Return each cell's settings as written, and the problems with the file's form."""
    try:
        text = file.read_text(encoding="utf-8")
        document, tree = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"The grid {file} can't be opened ({error.strerror}).") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", near line {mark.line + 1}" if mark else ""
        raise InputError(f"{file} is not valid YAML{place} ({first_line(error)}).") from None
    if not isinstance(document, dict):
        raise InputError(f"{file} is not a grid. A grid has the sections base and cells.")
    problems = list(dict.fromkeys(_repeated_keys(tree, depth=3)))
    problems += [
        f"There is no section {key!r}: a grid has base and cells.{did_you_mean(key, _SECTIONS)}"
        for key in map(str, document)
        if key not in _SECTIONS
    ]
    base = document.get("base")
    if isinstance(base, dict) and any(isinstance(base.get(k), list) for k in _SCALAR_SETTINGS):
        stem = re.sub(r"[^A-Za-z0-9]+", "-", file.stem).strip("-") or "cell"
        document.setdefault("cells", {stem: None})  # the base's lists make the cells
    sweep, faults = expand(base, document.get("cells"), _SCALAR_SETTINGS)
    cells = flatten(sweep)
    return cells, [*problems, *faults, *_name_problems(cells)]


def _repeated_keys(node: yaml.Node | None, depth: int) -> Iterator[str]:
    """Report keys that are given twice, of which YAML would silently keep only the last."""
    if not depth or not isinstance(node, yaml.MappingNode):
        return
    seen = set()
    for key, value in node.value:
        if key.value in seen:
            yield f"{key.value!r} is given again on line {key.start_mark.line + 1}. Give it once."
        seen.add(key.value)
        yield from _repeated_keys(value, depth - 1)


def _name_problems(names: Iterable[str]) -> Iterator[str]:
    first_of: dict[str, str] = {}
    for name in names:
        if not _SAFE_NAME.fullmatch(name):
            yield (
                f"The cell name {name!r} can't name a folder. Use up to 100 ASCII letters and "
                "digits, with '-', '_' or '.' between them."
            )
        elif (first := first_of.setdefault(name.lower(), name)) != name:
            yield f"{first} and {name} would share a folder on some disks. Rename one."


def _configure(settings: Changes) -> tuple[Config | None, list[str]]:
    """Build a cell's Config. An unknown name hides bad values, so those get a second pass."""
    known = {name: value for name, value in settings.items() if name in Config.model_fields}
    problems = []
    for part in (settings, known):
        try:
            config = Config(**part)
        except InputError as error:
            problems += str(error).splitlines()
        else:
            return (None if problems else config), problems
    return None, list(dict.fromkeys(problems))


def _grid_only_problems(settings: Changes) -> Iterator[str]:
    """Report settings that a single run accepts, but that are ambiguous in a grid."""
    if settings.get("dataset") in (None, "auto"):  # no preset names one
        yield (
            "dataset is auto, the default, which could mean another corpus on each machine. "
            "Set it to e2e, sst, demo or a path."
        )
    if str(settings.get("device")).startswith("cuda:"):
        yield (
            f"device={settings['device']!r} names a GPU, but a grid assigns the GPUs itself. "
            "Use auto, and choose among them with CUDA_VISIBLE_DEVICES."
        )
    rule = "A relative path starts from the grid file's folder."
    for setting, name in _possible_paths(settings):
        if _is_path(name) and not os.path.exists(name):  # noqa: PTH110 (Path's own can raise)
            near = did_you_mean(Path(name).name, BUILT_IN) if setting == "dataset" else ""
            yield f"{setting}: there is no file or folder at {name}. {rule}{near}"
        elif not _is_path(name) and os.path.isdir(name):  # noqa: PTH112
            yield f"{setting}={name!r} is in the current folder, not beside the grid. {rule}"


def _possible_paths(settings: Changes) -> Iterator[tuple[str, str]]:
    """Yield each setting that may hold a path, with its value, unless that is a built-in name."""
    for setting in _PATH_SETTINGS:
        built_in = BUILT_IN if setting == "dataset" else SHORT_NAMES.get(setting, ())
        value = settings.get(setting)
        if isinstance(value, str) and value.strip() and value not in ("auto", "none", *built_in):
            yield setting, value


def _with_absolute_paths(settings: Changes, folder: Path) -> Changes:
    """Resolve relative paths from `folder`. A model that is no folder there is a Hub id."""
    paths = {}
    for setting, value in _possible_paths(settings):
        path = folder / os.path.expanduser(value)  # noqa: PTH111 (Path's own can raise)
        if setting not in MODELS or value.startswith((".", "/", "~")) or path.is_dir():
            paths[setting] = str(path)
    return settings | paths


def _without_paths(settings: Changes) -> Changes:
    """Cut absolute paths to their last part, so that a results folder names no user's folders."""
    paths = _possible_paths(settings)
    return settings | {k: Path(v).name for k, v in paths if _is_path(v) or v.startswith("~")}


def _is_path(value: str) -> bool:
    """Tell a path from a name, once `_with_absolute_paths` has been applied."""
    return Path(value).is_absolute()


def _identity(config: Config) -> Changes:
    """Gather the settings that change the result: not `device`, nor those of unused features."""
    return {
        **keyed_settings(config, "training"),
        **keyed_settings(config, "scoring"),
        **{setting: getattr(config, setting) for setting in CORPUS_SETTINGS},
        "init_from": Path(config.init_from).name,
        **{setting: shortest_name(setting, getattr(config, setting)) for setting in MODELS},
    }


def _duplicates(keys: Mapping[str, object]) -> list[str]:
    first_of: dict[object, str] = {}
    return [
        f"{first} and {name} have the same settings in effect. Remove one, or change its seed."
        for name, key in keys.items()
        if (first := first_of.setdefault(key, name)) != name
    ]


# The cells' data and models


def missing_downloads(config: Config) -> list[Download]:
    """List the corpus and models that a cell would have to download, without any network use."""
    missing = [] if is_on_disk(config.dataset) else [("dataset", config.dataset)]
    for setting in MODELS:
        name = getattr(config, setting)
        if (setting, name) == ("classifier", "auto"):
            if not is_downloaded(setting, "sentiment") and _may_use_sentiment(config):
                missing.append((setting, "sentiment"))
        elif name != "none" and not _is_path(name) and not is_downloaded(setting, name):
            missing.append((setting, name))
    return missing


def download(configs: Iterable[Config]) -> dict[Download, str]:
    """Download all that the cells lack, and return the reason for each download that fails."""
    failures = {}
    for setting, name in dict.fromkeys(need for c in configs for need in missing_downloads(c)):
        try:
            if setting == "dataset":
                load_corpus(name)
            else:
                find_model(setting, name)
        except InputError as error:
            failures[setting, name] = str(error)
    return failures


def check_cells(cells: Mapping[str, Config], failures: Mapping[Download, str]) -> dict[str, Path]:
    """Check the data and models of each cell that has them, and return its scoring folder.

    No weights are loaded. Cells that fail a check, or need one of `failures`, are refused together.
    """
    folders, faults = {}, {}
    for name, config in cells.items():
        missing = missing_downloads(config)
        faults[name] = [failures[need] for need in missing if need in failures]
        if not missing:
            try:
                folders[name] = scoring_folder(config)
            except InputError as error:
                faults[name].append(str(error))
    refuse("The grid can't be run", group_by_problem(faults) + _duplicates(folders))
    return folders


def _may_use_sentiment(config: Config) -> bool:
    """Predict whether `classifier: auto` will mean the sentiment classifier."""
    if not config.class_conditioning:
        return False
    if config.labeller != "none":
        return True
    if not _is_path(config.dataset):
        return config.dataset != "e2e"
    try:
        labels = load_training_corpus(config).labels
    except InputError:  # `check_cells` reports it
        return False
    return with_classifier(config, labels).classifier == "sentiment"


# What a results folder already holds


def is_record_of(config: Config, record: Path) -> bool:
    """Say whether a collected record is this cell's current result, without any download."""
    try:
        result = records.stored_result(record)
        records.stored_scores(record)
        labels = {row["label"] for row in records.stored_samples(record)} - {None}
        # A record knows a user's corpus or model by its name and contents, not by its path.
        names, contents = {}, {}
        if _is_path(config.dataset):
            corpus = load_training_corpus(config)
            names["dataset"], contents["data_fingerprint"] = corpus.name, corpus.fingerprint
            names["source_column"] = corpus.source_column or config.source_column
        for setting in MODELS:
            if _is_path(path := getattr(config, setting)):
                model = find_model(setting, path)
                names[setting], contents[f"{setting}_revision"] = model.name, model.revision
        expected = with_classifier(config.replace(**names), tuple(sorted(labels)))
        return (
            _identity(expected) == _identity(Config(**stored_settings(result["config"])))
            and contents.items() <= result["provenance"].items()
            and plugin_digests(config) == result.get("own_code", {})
            and all(records.is_own_folder(result, k) == (k in names) for k in MODELS)
            and result["scoring_version"] == SCORING_VERSION
        )
    except (InputError, OSError, KeyError, ValueError):  # a damaged record proves nothing
        return False


def check_names_are_free(grid: Grid, results: Path) -> None:
    """Refuse a cell whose name another grid in `results` uses for a different experiment."""
    faults: dict[str, list[str]] = {name: [] for name in grid.cells}
    own_names = {name.lower(): name for name in grid.cells}  # some disks ignore case
    for listing in sorted(results.glob("grids/*.json")):
        if listing.stem == grid.name:
            continue
        with reading(listing, "Delete it, and run its grid again"):
            cells: dict[str, Any] = dict(read_record(listing)["cells"])
        for other, settings in cells.items():
            if name := own_names.get(other.lower()):
                record = results / "runs" / other
                if records.is_scored(record):
                    is_shared = is_record_of(grid.cells[name], record)
                else:
                    is_shared = settings == grid.written[name]
                if name != other or not is_shared:
                    faults[name].append(
                        f"the grid {listing.stem} has another experiment of that name in "
                        f"{results}. Rename the cell, choose another folder with --results, or "
                        f"delete {listing} if that grid is no longer used."
                    )
    refuse("The grid can't be run", group_by_problem(faults))

"""A grid in a results folder: the list of its cells, and the records that are there already."""

from pathlib import Path

from ldlm_core.config import MODELS, Config
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import SCORING_VERSION
from ldlm_core.experiment import records
from ldlm_core.experiment.parts import source_digests
from ldlm_core.experiment.pipeline import with_classifier
from ldlm_core.experiment.records import (
    load_training_corpus,
    stored_samples,
    stored_scores,
)
from ldlm_core.runtime import storage
from ldlm_core.runtime.pretrained import find_model
from ldlm_core.study.grid.identity import identity, is_path, portable
from ldlm_core.study.grid.plan import Grid


def write_cell_list(grid: Grid, results: Path) -> None:
    """All of the cells, so that a reader of the results can tell which are missing."""
    cells = {name: portable(settings) for name, settings in grid.written.items()}
    storage.write_record(results / "grids" / f"{grid.name}.json", {"cells": cells})


def is_record_of(config: Config, record: Path) -> bool:
    """Whether a collected folder holds this cell's result. It needs no download to tell."""
    try:
        result = storage.read_record(record / records.RESULT)
        labels = {row["label"] for row in stored_samples(record)} - {None}
        stored_scores(record)
        names, contents = _own_files(config)
        expected = with_classifier(config.replace(**names), tuple(sorted(labels)))
        same_files = contents.items() <= result["provenance"].items()
        same_files &= source_digests(config) == result.get("own_code", {})
        same_files &= all(records.is_own_folder(result, k) == (k in names) for k in MODELS)
        is_same = same_files and identity(expected) == identity(Config(**result["config"]))
        return is_same and records.scoring_version(result) == SCORING_VERSION
    except (InputError, OSError, KeyError, ValueError):  # a damaged record vouches for nothing
        return False


def _own_files(config: Config) -> tuple[dict[str, str], dict[str, str]]:
    """A record knows a user's corpus or model not by its path, but by its name and contents."""
    names, contents = {}, {}
    if is_path(config.dataset):
        corpus = load_training_corpus(config)
        names["dataset"], contents["data_fingerprint"] = corpus.name, corpus.fingerprint
    for setting in MODELS:
        if is_path(given := getattr(config, setting)):
            model = find_model(setting, given)
            names[setting], contents[f"{setting}_revision"] = model.name, model.revision
    return names, contents

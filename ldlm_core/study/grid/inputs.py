"""The data and models that cells need: what this machine lacks, fetching it, and checking it."""

from collections.abc import Mapping
from pathlib import Path

from ldlm_core.config import MODELS, SPACE_MODELS, Config
from ldlm_core.data import load_corpus
from ldlm_core.data.builtin import is_on_disk
from ldlm_core.errors import InputError
from ldlm_core.evaluation.classifier import SENTIMENT_LABELS
from ldlm_core.experiment.parts import check_architectures, find_models
from ldlm_core.experiment.records import load_training_corpus
from ldlm_core.runtime.pretrained import find_model, is_downloaded
from ldlm_core.study.grid.identity import is_path
from ldlm_core.study.grid.plan import by_problem, scoring_folder, twins
from ldlm_core.study.sweeps import refuse

Input = tuple[str, str]  # a setting, and the name that it gives


def missing(config: Config) -> list[Input]:
    """What the cell would have to download. Nothing is downloaded to find out."""
    lacking = [] if is_on_disk(config.dataset) else [("dataset", config.dataset)]
    for setting in MODELS:
        name = getattr(config, setting)
        if name == "auto" and setting == "classifier":
            if not is_downloaded(setting, "sentiment") and _may_use_sentiment(config):
                lacking.append((setting, "sentiment"))
        elif name != "none" and not is_path(name) and not is_downloaded(setting, name):
            lacking.append((setting, name))
    return lacking


def fetch(cells: Mapping[str, Config]) -> dict[Input, str]:
    """Download all that can be. Returns the reason for each input that can't."""
    failures = {}
    for setting, name in dict.fromkeys(need for cell in cells.values() for need in missing(cell)):
        try:
            if setting == "dataset":
                load_corpus(name)
            else:
                find_model(setting, name)
        except InputError as error:
            failures[setting, name] = str(error)
    return failures


def locate(cells: Mapping[str, Config], failures: Mapping[Input, str]) -> dict[str, Path]:
    """The scoring folder of each cell that lacks nothing, once its data and models are checked.

    A cell that needs one of `failures` is refused along with those that fail a check.
    """
    folders, faults = {}, {}
    for name, config in cells.items():
        lacking = missing(config)
        faults[name] = [failures[need] for need in lacking if need in failures]
        if not lacking:
            try:
                folders[name] = _checked_folder(config)
            except InputError as error:
                faults[name].append(str(error))
    refuse("The grid can't be run", by_problem(faults) + twins(folders))
    return folders


def _checked_folder(config: Config) -> Path:
    """With the checks that need a model's description but not its weights."""
    folder = scoring_folder(config)
    check_architectures(config, find_models(config, *SPACE_MODELS))
    find_model("oracle", config.oracle).causal_architecture()
    return folder


def _may_use_sentiment(config: Config) -> bool:
    """What `classifier: auto` will mean, judged without a download."""
    if not config.class_conditioning:
        return False
    if config.labeller != "none":
        return True
    if not is_path(config.dataset):
        return config.dataset != "e2e"
    try:
        return load_training_corpus(config).labels == SENTIMENT_LABELS
    except InputError:  # reported when the cell is checked
        return False

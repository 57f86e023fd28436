"""What a cell's settings mean: which are paths, and when two cells are the same experiment."""

import os
from pathlib import Path
from typing import Any

from ldlm_core.config import MODELS, Config, keyed_settings
from ldlm_core.data.corpus import BUILT_IN
from ldlm_core.experiment.records import CORPUS_SETTINGS
from ldlm_core.runtime.pretrained import SHORT_NAMES, shortest_name
from ldlm_core.study.sweeps import Changes

INPUTS = ("dataset", "init_from", *MODELS)


def is_reserved(setting: str, value: str) -> bool:
    """Whether it is one of our own names, which is never read as a path."""
    return value in (
        "auto",
        "none",
        *(BUILT_IN if setting == "dataset" else SHORT_NAMES.get(setting, ())),
    )


def is_path(value: Any) -> bool:
    """For anchored settings, where every path is absolute."""
    return isinstance(value, str) and Path(value).is_absolute()


def anchored(settings: Changes, folder: Path) -> Changes:
    """With relative paths read from `folder`, so that the caller's own folder doesn't matter."""
    paths = {}
    for setting in INPUTS:
        value = settings.get(setting)
        if isinstance(value, str) and value.strip() and not is_reserved(setting, value):
            path = folder / os.path.expanduser(value)  # noqa: PTH111 (Path's own can raise)
            if setting not in MODELS or value.startswith((".", "/", "~")) or path.is_dir():
                paths[setting] = str(path)
    return settings | paths


def portable(settings: Changes) -> Changes:
    """As written, but with an absolute path cut to its last part."""
    return settings | {
        setting: Path(value).name
        for setting, value in settings.items()
        if setting in INPUTS and (is_path(value) or str(value).startswith("~"))
    }


def identity(config: Config) -> Changes:
    """Every setting that changes the result: not `device`, nor one whose feature is off."""
    return {
        **keyed_settings(config, "training"),
        **keyed_settings(config, "scoring"),
        **{setting: getattr(config, setting) for setting in CORPUS_SETTINGS},
        "init_from": Path(config.init_from).name,
        **{setting: shortest_name(setting, getattr(config, setting)) for setting in MODELS},
    }

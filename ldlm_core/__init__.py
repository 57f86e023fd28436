"""This package trains, samples and scores latent diffusion language models.

`models/` is a plain PyTorch library. `data/` reads corpora, `evaluation/` scores text, and `study/`
joins the three into experiments: see `study/experiment/pipeline.py`. The public names are those
listed in the manual's API page.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ldlm_core.errors import InputError, RunError

if TYPE_CHECKING:
    from ldlm_core.data import Corpus, load_corpus
    from ldlm_core.evaluation.any_samples import score
    from ldlm_core.study.comparison import compare
    from ldlm_core.study.config import Config
    from ldlm_core.study.experiment.pipeline import Experiment, run_experiment
    from ldlm_core.study.experiment.results import load_results
    from ldlm_core.study.experiment.run import Run, load_run
    from ldlm_core.study.recovery.codec import recover

__all__ = [
    "Config",
    "Corpus",
    "Experiment",
    "InputError",
    "Run",
    "RunError",
    "compare",
    "load_corpus",
    "load_results",
    "load_run",
    "recover",
    "run_experiment",
    "score",
]

# Imported on first use: reading records needs no torch, and the models nothing else.
_HOMES = {
    "Config": "study.config",
    "Corpus": "data",
    "load_corpus": "data",
    "run_experiment": "study.experiment.pipeline",
    "Experiment": "study.experiment.pipeline",
    "Run": "study.experiment.run",
    "load_run": "study.experiment.run",
    "load_results": "study.experiment.results",
    "compare": "study.comparison",
    "recover": "study.recovery.codec",
    "score": "evaluation.any_samples",
    "data": "data",
    "evaluation": "evaluation",
    "models": "models",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(f"{__name__}.{_HOMES[name]}")
    return getattr(home, name) if name in __all__ else home


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})

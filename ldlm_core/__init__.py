"""This package trains, samples and scores latent diffusion language models.

`experiment/pipeline.py` shows a whole experiment. The loss and the sampler are in `diffusion.py`,
the training step is in `training/denoiser.py`, and each latent space has a file in `latents/`.
The public names are those listed in the manual's API page.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ldlm_core.errors import InputError, RunError

if TYPE_CHECKING:
    from ldlm_core.config import Config
    from ldlm_core.data import Corpus, load_corpus
    from ldlm_core.evaluation.any_samples import score
    from ldlm_core.experiment.pipeline import Experiment, run_experiment
    from ldlm_core.experiment.results import load_results
    from ldlm_core.experiment.run import Run, load_run
    from ldlm_core.recovery.codec import recover
    from ldlm_core.study.comparison import compare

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

# Imported on first use: reading records needs no torch, and the tensor-only folders nothing else.
_HOMES = {
    "Config": "config",
    "Corpus": "data",
    "load_corpus": "data",
    "run_experiment": "experiment.pipeline",
    "Experiment": "experiment.pipeline",
    "Run": "experiment.run",
    "load_run": "experiment.run",
    "load_results": "experiment.results",
    "compare": "study.comparison",
    "recover": "recovery.codec",
    "score": "evaluation.any_samples",
    "data": "data",
    "evaluation": "evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(f"{__name__}.{_HOMES[name]}")
    return getattr(home, name) if name in __all__ else home


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})

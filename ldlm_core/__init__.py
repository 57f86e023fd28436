"""Latent diffusion language models. The public names are those listed in the manual's API page."""

from ldlm_core.config import Config
from ldlm_core.data import Corpus, load_corpus
from ldlm_core.errors import InputError, RunError
from ldlm_core.experiment import run_experiment
from ldlm_core.recovery import recover
from ldlm_core.runs import Run, load_run

__all__ = [
    "Config",
    "Corpus",
    "InputError",
    "Run",
    "RunError",
    "load_corpus",
    "load_run",
    "recover",
    "run_experiment",
]

"""What every measurement shares: the corpus, its latents, and one denoiser's weights."""

from dataclasses import replace

import torch

from ldlm_core.batching import Rows
from ldlm_core.config import Config
from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import limit_training
from ldlm_core.diffusion.denoiser import Denoiser, new_denoiser
from ldlm_core.diffusion.noise import seeded
from ldlm_core.examples import label_ids
from ldlm_core.generation import TextModel, model_tensors
from ldlm_core.hardware import Compute
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.cache import cached_latents
from ldlm_core.pretrained import find_model
from ldlm_core.study.benchmark.baseline import PublishedProcedure


class Bench:
    def __init__(self, config: Config) -> None:
        self.config, self.compute = config, Compute.choose(config)
        self.corpus = limit_training(load_corpus(config.dataset), config.train_limit)
        self.texts: list[str] = self.corpus.train["text"].tolist()
        self.labels = label_ids(self.corpus.train, self.corpus.labels)
        self.encoder = find_model("encoder", config.encoder)
        self.oracle = find_model("oracle", config.oracle)
        autoencoder = self._autoencoder(self.compute.precision)
        self.cache = cached_latents(autoencoder, self.texts, "Encoding")
        denoiser = untrained_denoiser(config, autoencoder.width, len(self.corpus.labels))
        normaliser = self.cache.normaliser
        self.baseline = PublishedProcedure(config, denoiser, self.encoder, normaliser, self.compute)
        tensors = model_tensors(denoiser, normaliser, self.cache.lengths)
        # By precision: fp32, and bf16 too where that is the default.
        self.models = {
            precision: TextModel(config, self.corpus.labels, tensors, self._autoencoder(precision))
            for precision in dict.fromkeys(["fp32", self.compute.precision])
        }

    @property
    def mean_length(self) -> float:
        return float(self.cache.lengths.mean())

    def compute_in(self, precision: str) -> Compute:
        return replace(self.compute, precision=precision)

    def sentences(self, rows: Rows) -> list[str]:
        return [self.texts[row] for row in rows]

    def _autoencoder(self, precision: str) -> Autoencoder:
        return Autoencoder(self.encoder, self.config.max_length, self.compute_in(precision))


def untrained_denoiser(config: Config, width: int, classes: int) -> Denoiser:
    """Random throughout: with its zero-initialised layers, any two paths would agree on zero."""
    with seeded(config.seed, torch.device("cpu")):
        denoiser = new_denoiser(config, width, classes)
        for layer in denoiser.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.reset_parameters()
    return denoiser

"""What every measurement shares: the corpus, its latents, and one denoiser's weights."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import limit_training
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.batching import Rows
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.training import Recipe
from ldlm_core.study.config import Config
from ldlm_core.study.experiment.building import build_model, choose_compute, examples_of, recipe_of
from notebooks.helpers.benchmark.steps import Steps, randomise


class Bench:
    def __init__(self, config: Config) -> None:
        self.config, self.compute = config, choose_compute(config)
        self.corpus = limit_training(load_corpus(config.dataset), config.train_limit)
        self.texts: list[str] = self.corpus.train["text"].tolist()
        self.encoder = find_model("encoder", config.encoder)
        self.oracle = find_model("oracle", config.oracle)
        self.models = {p: self._model(p) for p in dict.fromkeys(["fp32", self.compute.precision])}

    @cached_property
    def steps(self) -> Steps:
        model, examples = (
            self.models[self.compute.precision],
            examples_of(self.corpus.train, self.corpus.labels),
        )
        model.prepare(examples)
        plain = replace(self.compute, precision="fp32", through_onednn=False)
        stock = Autoencoder(self.encoder, plain, self.config.max_length)
        return Steps(self.models, Recipe(**recipe_of(self.config)), model.dataset(examples), stock)

    def sentences(self, rows: Rows) -> list[str]:
        return [self.texts[row] for row in rows]

    def _model(self, precision: str) -> LatentDiffusionLM:
        config = self.config.replace(precision=precision)
        model: Any = build_model(config, {"encoder": self.encoder}, self.corpus.labels)
        randomise(model.denoiser)
        return model

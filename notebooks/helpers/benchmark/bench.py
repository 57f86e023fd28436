"""What every measurement shares: the corpus, its latents, and one denoiser's weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ldlm_core.config import Config
from ldlm_core.data import load_corpus
from ldlm_core.data.corpus import limit_training
from ldlm_core.generation.sampling import TextModel
from ldlm_core.latents.cache import LatentCache, cached_latents
from ldlm_core.latents.space import choose_compute, label_ids
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.pretrained import find_model
from ldlm_core.training.denoiser import DataLoader
from notebooks.helpers.benchmark.published_procedure import PublishedProcedure
from notebooks.helpers.benchmark.steps import Steps, randomise


class Bench:
    def __init__(self, config: Config) -> None:
        self.config, self.compute = config, choose_compute(config)
        self.corpus = limit_training(load_corpus(config.dataset), config.train_limit)
        self.texts: list[str] = self.corpus.train["text"].tolist()
        self.encoder = find_model("encoder", config.encoder)
        self.oracle = find_model("oracle", config.oracle)
        # By precision: fp32, and bf16 too where that is the default.
        self.spaces = {
            p: self._space(precision=p) for p in dict.fromkeys(["fp32", self.compute.precision])
        }

    @cached_property
    def stock(self) -> TokenSpace:
        """The baseline's model, on PyTorch's own kernels."""
        return self._space(precision="fp32", through_onednn=False)

    @cached_property
    def cache(self) -> LatentCache:
        return cached_latents(self.spaces[self.compute.precision], self.texts, "Encoding")

    @cached_property
    def steps(self) -> Steps:
        config, labels = self.config, self.corpus.labels
        diffusion = self.stock.new_diffusion(len(labels))
        randomise(diffusion.denoiser)
        ids = label_ids(self.corpus.train, labels)
        normaliser = self.cache.normaliser.to(self.compute.device)

        def encode(rows: Rows) -> tuple[Tensor, Tensor]:
            states, mask = self.encode_padded(rows)
            return normaliser.normalise(states), mask

        baseline = PublishedProcedure(diffusion, config, self.compute.device)
        loader = DataLoader(self.cache, ids, normaliser, self.compute)
        return Steps(baseline, config, loader, self.stock.width, config.max_length, encode)

    def text_model(self) -> TextModel:
        model = untrained_model(self.spaces[self.compute.precision], self.corpus.labels, self.cache)
        model.diffusion.denoiser.load_state_dict(self.steps.baseline.average.state_dict())
        return model

    def sentences(self, rows: Rows) -> list[str]:
        return [self.texts[row] for row in rows]

    @torch.no_grad()
    def encode_padded(self, rows: Rows) -> tuple[Tensor, Tensor]:
        padding = {
            "padding": "max_length",
            "truncation": True,
            "max_length": self.config.max_length,
        }
        tokens = self.stock.tokenizer(self.sentences(rows), **padding, return_tensors="pt")
        ids, mask = (
            tensor.to(self.compute.device) for tensor in (tokens.input_ids, tokens.attention_mask)
        )
        return self.stock.model.get_encoder()(ids, mask).last_hidden_state, mask.bool()

    def _space(self, **changes: Any) -> TokenSpace:
        return TokenSpace(
            self.config, {"encoder": self.encoder}, compute=replace(self.compute, **changes)
        )


def untrained_model(space: TokenSpace, labels: Sequence[str], cache: LatentCache) -> TextModel:
    """Build a model that samples at the corpus's real lengths, with no training."""
    normaliser = cache.normaliser.to(space.compute.device)
    model = space.text_model(labels, None)
    return replace(model, normaliser=normaliser, length_counts=np.bincount(cache.lengths))

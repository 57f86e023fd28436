"""The rival for tag control: a left-to-right model of the same size, under constrained beam search.

It has the diffusion model's vocabulary, transformer, optimiser and tag evidence. It is also told
how many words are left, as the diffusion model is, so that it can end a sentence on time.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core import Experiment
from ldlm_core.data.vocabulary import RARE_ID, join_words
from ldlm_core.diffusion import Batch, Diffusion
from ldlm_core.latents.words import WordTrainer
from ldlm_core.runtime import storage
from ldlm_core.training.loop import trained_once

MORE_STEPS = 1.25  # than the diffusion model takes, since one of these costs less


class CausalWords(nn.Module):
    """This model takes over an untrained word denoiser's layers, and masks their attention."""

    def __init__(self, denoiser: Any) -> None:
        super().__init__()
        self.backbone, self.output = denoiser.backbone, denoiser.output
        self.embedding, self.start = denoiser.embedding, denoiser.erased
        self.backbone.transformer.position_bias.register_forward_hook(_hide_the_future)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return states [b, n, d], each of which has seen only the words before its position."""
        words = F.embedding(ids[:, :-1], self.embedding)
        inputs = torch.cat([self.start.expand(len(ids), 1, -1), words], 1)
        inputs = inputs + self.backbone.neighbours[0] * F.pad(inputs, (0, 0, 1, 0))[:, :-1]
        return self.backbone.transformer(inputs, ids.new_zeros(1), mask, ids.new_zeros(len(ids)))


def _hide_the_future(_: nn.Module, __: Any, bias: Tensor) -> Tensor:
    return bias + torch.full_like(bias, -torch.inf).triu(1)


class _Trainer(WordTrainer):
    stage = "Training the left-to-right rival"

    def losses(self, diffusion: Diffusion, batch: Batch, self_condition: bool) -> Tensor:
        ids, mask = (part.to(self.compute.device) for part in (batch.x, batch.mask))
        model: Any = diffusion.denoiser
        with self.compute.autocast():
            logits = model.output(model(ids, mask))
        losses = F.cross_entropy(logits.flatten(0, 1).float(), ids.flatten(), reduction="none")
        return (losses.view_as(ids) * mask).sum(1) / mask.sum(1)


class BeamRival:
    """Trains the rival for a finished experiment, or reads it from the cache."""

    def __init__(self, experiment: Experiment) -> None:
        space: Any = experiment.variants.model().space
        self._words, self._device = space.vocabulary.words, space.compute.device
        diffusion = space.new_diffusion(0)
        self._model = CausalWords(diffusion.denoiser)
        config = experiment.config.replace(steps=round(MORE_STEPS * experiment.config.steps))

        def new_trainer() -> _Trainer:
            usual = space.new_trainer(config, diffusion, experiment.corpus, ())
            loaders = usual.train, usual.validation
            return _Trainer(config, replace(diffusion, denoiser=self._model), *loaders)

        path = storage.cache_dir() / "rivals" / experiment.path.name / "weights.safetensors"
        weights, self.notes = trained_once(path, new_trainer)
        self._model.load_state_dict(weights)
        space.compute.place(self._model).eval()

    @torch.no_grad()
    def write(self, evidence: Tensor, beams: int = 8) -> str:
        """Search for the likeliest sentence, given evidence [positions, words] at each position."""
        evidence = evidence.index_fill(1, torch.tensor([RARE_ID]), -torch.inf).to(self._device)
        ids = torch.zeros(1, len(evidence), dtype=torch.long, device=self._device)
        totals = torch.zeros(1, device=self._device)
        for position, own in enumerate(evidence):
            states = self._model(ids, torch.ones_like(ids, dtype=torch.bool))[:, position]
            scores = totals[:, None] + self._model.output(states).log_softmax(1) + own
            totals, best = scores.flatten().topk(beams)
            ids = ids[best // len(own)]
            ids[:, position] = best % len(own)
        written: Sequence[int] = ids[0].tolist()
        return join_words(self._words[index] for index in written)

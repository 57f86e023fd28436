"""The rival for tag control: a left-to-right model of the same size, under constrained beam search.

It has the diffusion model's vocabulary, transformer, optimiser and tag evidence. It is also told
how many words are left, as the diffusion model is, so that it can end a sentence on time.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core import Experiment
from ldlm_core.models.batching import Rows
from ldlm_core.models.causal import negative_log_likelihood
from ldlm_core.models.decoding import UNCONSTRAINED, Bounds, write_tokens
from ldlm_core.models.diffusion import Batch
from ldlm_core.models.loop import Checkpoint
from ldlm_core.models.tensor_files import Stored
from ldlm_core.models.training import fit
from ldlm_core.models.vocabulary import RARE_ID, join_words
from ldlm_core.models.words.model import WordDiffusionLM
from ldlm_core.study.experiment.building import recipe_of

MORE_STEPS = 1.25  # than the diffusion model takes, since one of these costs less


class CausalWords(WordDiffusionLM):
    """This model uses the word denoiser's layers from left to right, with masked attention."""

    def states(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return states [b, n, d], each of which has seen only the words before its position."""
        denoiser: Any = self.denoiser
        backbone, words = denoiser.backbone, F.embedding(ids[:, :-1], denoiser.embedding)
        inputs = torch.cat([denoiser.erased.expand(len(ids), 1, -1), words], 1)
        inputs = inputs + backbone.neighbours[0] * F.pad(inputs, (0, 0, 1, 0))[:, :-1]
        with backbone.transformer.position_bias.register_forward_hook(_hide_the_future):
            return backbone.transformer(inputs, ids.new_zeros(1), mask, ids.new_zeros(len(ids)))

    def loss(self, batch: Batch) -> Tensor:
        logits = self.denoiser.output(self.states(batch.ids, batch.mask)).float()
        losses = negative_log_likelihood(logits, batch.ids)
        return ((losses * batch.mask).sum(1) / batch.mask.sum(1)).mean()


def _hide_the_future(_: nn.Module, __: Any, bias: Tensor) -> Tensor:
    return bias + torch.full_like(bias, -torch.inf).triu(1)


class BeamRival:
    """Trains the rival for a finished experiment, or reads it from the cache."""

    def __init__(self, experiment: Experiment) -> None:
        config, parts = experiment.config, experiment.variants.model.parts
        self._model = model = CausalWords.build(replace(parts, labels=()))
        self._words, self._device = model.vocabulary.words, model.device
        recipe = recipe_of(config, steps=round(MORE_STEPS * config.steps))

        def train(checkpoint: Checkpoint | None) -> Stored:
            texts, file = (
                experiment.corpus.train["text"].tolist(),
                checkpoint.path if checkpoint else None,
            )
            history = fit(model, texts, checkpoint=file, **recipe)
            return model.denoiser.state_dict(), {"seconds": history[-1]["seconds"]}

        weights, self.notes = parts.cache.trained("rivals", experiment.path.name, train)
        model.eval().denoiser.load_state_dict(weights)

    @torch.no_grad()
    def write(self, evidence: Tensor, beams: int = 8) -> str:
        """Search for the likeliest sentence, given evidence [positions, words] at each position."""
        evidence = evidence.index_fill(1, torch.tensor([RARE_ID]), -torch.inf).to(self._device)

        def add_evidence(ids: Tensor, scores: Tensor, _: Rows) -> None:
            scores += evidence[ids.shape[1] - 1]

        bounds = Bounds(end=-1, longest=1 + len(evidence), keep=add_evidence)  # no word ends it
        start = torch.zeros(1, 1, dtype=torch.long, device=self._device)
        words, strategy = (
            _NextWords(self._model, len(evidence)),
            replace(UNCONSTRAINED, beams=beams),
        )
        (written,) = write_tokens(words, start, strategy, bounds)
        return join_words(self._words[index] for index in written)


@dataclass(frozen=True)
class _NextWords:
    """This gives `write_tokens` the logits of the next word, in a sentence of a known length."""

    model: CausalWords
    length: int

    def __call__(self, ids: Tensor) -> Tensor:
        words = F.pad(ids[:, 1:], (0, self.length + 1 - ids.shape[1]))
        states = self.model.states(words, torch.ones_like(words, dtype=torch.bool))
        return self.model.denoiser.output(states[:, ids.shape[1] - 1])

    def follow(self, parents: Rows) -> None:
        """Keep nothing between calls."""

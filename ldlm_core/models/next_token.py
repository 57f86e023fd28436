"""Fine-tune a causal language model by next-token prediction, as the writer and baseline are."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ldlm_core.models.batching import Rows, TrainingOrder, batches_by_length, pad_tokens
from ldlm_core.models.causal import CausalModel
from ldlm_core.models.device import Compute, send
from ldlm_core.models.finetune import numbered
from ldlm_core.models.loop import TrainingLoop, mean_loss, warm_cosine

_BATCH_SIZE, _WARM_UP = 16, 0.05


class Continuation(NamedTuple):
    """A continuation is one sentence for a language model to learn."""

    prefix: list[int]  # the tokens that the model is given, starting with BOS
    target: list[int]  # the tokens that it must predict
    vector: Tensor = torch.zeros(0)  # the sentence vector that conditions it, if any


class TokenBatch(NamedTuple):
    """A token batch holds continuations, padded and on the device."""

    ids: Tensor  # [batch, length]
    is_target: Tensor  # [batch, length − 1], for each token after the first
    vectors: Tensor  # [batch, size]


def targets(model: CausalModel, texts: Sequence[str], max_length: int) -> list[list[int]]:
    """Tokenize each text with EOS. A truncated text gets none: it didn't end there."""
    return [[*ids, model.end][:max_length] for ids in model.token_ids(texts)]


class NextTokenTraining:
    """This training minimises the mean of `token_losses(batch)` [batch, length − 1] over targets.

    It lasts for `steps` or, if that is 0, for `seconds`. `options` are those of `TrainingLoop`.
    """

    def __init__(
        self,
        token_losses: Callable[[TokenBatch], Tensor],
        weights: Mapping[str, Tensor],
        optimiser: torch.optim.Optimizer,
        train: Sequence[Continuation],
        compute: Compute,
        steps: int,
        seconds: float = 0.0,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self._token_losses, self._compute = token_losses, compute
        order, total = (
            TrainingOrder(_lengths(train), _BATCH_SIZE, seed),
            steps or math.ceil(seconds) or 1,
        )
        self.loop = TrainingLoop(
            self.loss,
            lambda step: self.batches([train[row] for row in order.rows(step)]),
            numbered(weights),
            {"optimiser": optimiser},
            compute,
            total,
            partial(warm_cosine, warmup_steps=int(_WARM_UP * total), steps=total),
            seed=seed,
            by_the_clock=not steps,
            **options,
        )

    def loss(self, batch: TokenBatch) -> Tensor:
        """Return the mean negative log-likelihood of a batch's target tokens."""
        return (self._token_losses(batch) * batch.is_target).sum() / batch.is_target.sum()

    def batches(self, examples: Sequence[Continuation]) -> Iterator[tuple[TokenBatch, float]]:
        """Yield micro-batches, each with its share of the target tokens."""
        count = sum(len(own.target) for own in examples)
        for rows in batches_by_length(_lengths(examples), self._compute.batch_tokens):
            chosen = [examples[row] for row in rows]
            ids, mask = pad_tokens([own.prefix + own.target for own in chosen])
            prefix_lengths = torch.tensor([len(own.prefix) for own in chosen])
            is_target = mask & (torch.arange(ids.shape[1]) >= prefix_lengths[:, None])
            parts = ids, is_target[:, 1:], torch.stack([own.vector for own in chosen])
            batch = TokenBatch(*(send(part, self._compute.device) for part in parts))
            yield batch, int(is_target.sum()) / count

    def notes(self, validation: Sequence[Continuation]) -> dict[str, Any]:
        """Describe a finished training, with its loss on any validation examples."""
        notes = {"steps": self.loop.steps_done, "seconds": round(self.loop.seconds, 2)}
        if validation:
            notes["validation_loss"] = mean_loss(self.loss, self.batches(validation), self._compute)
        return notes


def _lengths(examples: Sequence[Continuation]) -> Rows:
    return np.array([len(own.prefix) + len(own.target) for own in examples])

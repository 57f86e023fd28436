"""What a causal language model gives the loop, to be fine-tuned on a corpus."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.runtime.batching import Rows, TrainingOrder, batches_by_length, pad_tokens
from ldlm_core.runtime.causal import CausalModel
from ldlm_core.runtime.hardware import DEFAULT_BATCH_TOKENS, send
from ldlm_core.runtime.seeds import seeded
from ldlm_core.training.loop import Trainer

BATCH_SIZE, WARM_UP_SHARE = 16, 0.05


class Sentence(NamedTuple):
    prefix: list[int]  # that the model is given
    ids: list[int]  # that it writes
    vector: Tensor | None = None  # that it is shown, if it is steered


class WriterTrainer(Trainer):
    """For `steps` steps or, without them, for `seconds`. It trains all of the model's weights."""

    stage, remedy = "Fine-tuning the baseline, %", "Lower baseline_learning_rate"

    def __init__(
        self,
        writer: CausalModel,
        train: Sequence[Sentence],
        held_out: Sequence[Sentence],
        learning_rate: float,
        seed: int,
        steps: int = 0,
        seconds: float = 0.0,
    ) -> None:
        self._writer, self._train, self._held_out, self._budget = writer, train, held_out, seconds
        self._weights = self._trainable()
        weights = nn.ParameterList(self._weights.values())
        optimiser = self._optimiser(learning_rate)
        order = TrainingOrder(_lengths(train), BATCH_SIZE, seed)
        super().__init__(weights, {"optimiser": optimiser}, order, steps, writer.compute)

    def backward(self, rows: Rows) -> Tensor:
        return self._loss([self._train[row] for row in rows])

    def rate_factor(self) -> float:
        """Warm-up and cosine decay, over a run whose number of steps may not be known."""
        share = self._share_done()
        return min(1, 0.1 + share / WARM_UP_SHARE) * (1 + math.cos(math.pi * share)) / 2

    unit = "per cent"

    def progress(self) -> tuple[int, int]:
        return min(100, int(100 * self._share_done())), 100

    def is_reading_due(self) -> bool:
        return self.steps_done % 25 == 0 or self.is_finished()

    def outcome(self) -> tuple[Mapping[str, Tensor], Any]:
        self._writer.model.eval().requires_grad_(False)
        notes = {"steps": self.steps_done, "seconds": round(self.seconds, 2)}
        with torch.no_grad(), seeded(0, self.compute.device):
            notes["validation_loss"] = self._loss(self._held_out).item()
        return self._weights, notes

    def _trainable(self) -> dict[str, nn.Parameter]:
        return dict(self._writer.model.train().requires_grad_().named_parameters())

    def _optimiser(self, rate: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self._weights.values(), rate, fused=True)

    def _token_losses(self, ids: Tensor, sentences: Sequence[Sentence]) -> Tensor:
        return self._writer.token_losses(ids)

    def _share_done(self) -> float:
        return (
            self.steps_done / self.steps if self.steps else self.seconds / max(self._budget, 1e-3)
        )

    def _loss(self, sentences: Sequence[Sentence]) -> Tensor:
        """Cross-entropy for each token after the prefix. In training, adds its gradients."""
        compute, count = self.compute, sum(len(own.ids) for own in sentences)
        total = torch.zeros((), device=compute.device)
        # In training, not by `batch_tokens`, which would change the dropout.
        usual = DEFAULT_BATCH_TOKENS[compute.device.type] if torch.is_grad_enabled() else 0
        for rows in batches_by_length(_lengths(sentences), usual or compute.batch_tokens):
            part = [sentences[row] for row in rows]
            ids, mask = pad_tokens([own.prefix + own.ids for own in part])
            prefixes = torch.tensor([len(own.prefix) for own in part])
            scored = (mask & (torch.arange(ids.shape[1]) >= prefixes[:, None]))[:, 1:]
            with compute.autocast():
                losses = self._token_losses(send(ids, compute.device), part)
            loss = (losses * send(scored, compute.device)).sum() / count
            if torch.is_grad_enabled():
                loss.backward()
            total += loss.detach()
        return total


def _lengths(sentences: Sequence[Sentence]) -> Rows:
    return np.array([len(own.prefix) + len(own.ids) for own in sentences])

"""What training changed in a pretrained model, in the form that run folders store.

A tensor under a weight's name replaces that weight. A pair under `<weight>.lora_a` [rank, inputs]
and `<weight>.lora_b` [outputs, rank] adds B·A to it. The form is our own so that stored runs
don't depend on peft's.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError
from ldlm_core.runtime.batching import Rows, TrainingOrder, batches_by_length, pad_tokens
from ldlm_core.runtime.causal import CausalModel
from ldlm_core.runtime.device import DEFAULT_BATCH_TOKENS, seeded, send
from ldlm_core.training.loop import Trainer

Updates = Mapping[str, Tensor]
LORA_A, LORA_B = ".lora_a", ".lora_b"


@torch.no_grad()
def merge(model: nn.Module, updates: Updates) -> None:
    """Fold the updates into an fp32 model, which then costs no more to run than before."""
    for name, tensor in updates.items():
        if name.endswith(LORA_A):
            weight = name.removesuffix(LORA_A)
            model.get_parameter(weight).addmm_(updates[weight + LORA_B], tensor)
        elif not name.endswith(LORA_B):
            model.get_parameter(name).copy_(tensor)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


# Making part of a frozen model trainable. Each function returns the weights to train, named as
# `latents.updates` stores them.


_QUERY_AND_VALUE = {"q_proj", "v_proj", "q", "v", "query", "value"}  # BART's, T5's, BERT's


def query_and_value_layers(model: Any) -> list[str]:
    """The encoder's, which peft would pick by default. Found by identity: a pattern on names
    would also catch the decoder's `encoder_attn`."""
    names = _linear_layers(model, model.get_encoder())
    found = [name for name in names if name.rpartition(".")[2] in _QUERY_AND_VALUE]
    if not found:
        raise InputError(
            "lora=true can't be used: this encoder has no separate query and value projections. "
            "Use unfreeze_layers instead."
        )
    return found


def decoder_layers(model: Any) -> list[str]:
    return _linear_layers(model, model.get_decoder())


def block_layers(model: Any, blocks: Iterable[nn.Module]) -> list[str]:
    return _linear_layers(model, nn.ModuleList(blocks))


def attach_lora(model: Any, layers: Collection[str], rank: int) -> dict[str, nn.Parameter]:
    """Adapters that start as no change. α equals the rank, as peft's default does at rank 8."""
    import peft  # slow to import, and inference never needs it

    settings = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(layers))
    peft.inject_adapter_in_model(settings, model)
    model.eval()
    weights = {}
    for name in layers:
        layer = model.get_submodule(name)
        weights[f"{name}.weight{LORA_A}"] = layer.lora_A["default"].weight
        weights[f"{name}.weight{LORA_B}"] = layer.lora_B["default"].weight
    return weights


def last_layer_weights(model: Any, count: int) -> dict[str, nn.Parameter]:
    """The weights of the encoder's last layers, still frozen."""
    stacks = (module for module in model.get_encoder().modules() if type(module) is nn.ModuleList)
    layers = next(stacks, nn.ModuleList())
    if count > len(layers):
        raise InputError(
            f"unfreeze_layers={count} can't be used: this encoder has {len(layers)}. Lower it."
        )
    chosen = set(layers[-count:].parameters())
    return {name: weight for name, weight in model.named_parameters() if weight in chosen}


def _linear_layers(model: nn.Module, part: nn.Module) -> list[str]:
    own = {module for module in part.modules() if isinstance(module, nn.Linear)}
    return [name for name, module in model.named_modules() if module in own]


# What a causal language model gives the loop, to be fine-tuned on a corpus.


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

"""Fine-tune pretrained models: LoRA adapters, stored weight updates and a language-model trainer.

`Updates` are what training changed in a model, in the form that run folders store. A tensor under
a weight's name replaces that weight. A pair under `<weight>.lora_a` [rank, inputs] and
`<weight>.lora_b` [outputs, rank] adds B·A to it. Stored runs thus don't depend on peft's format.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.config import Config
from ldlm_core.errors import InputError
from ldlm_core.runtime.batching import Rows, TrainingOrder, batches_by_length, pad_tokens
from ldlm_core.runtime.causal import CausalModel
from ldlm_core.runtime.device import seeded, send
from ldlm_core.training.loop import Trainer

Updates = Mapping[str, Tensor]
LORA_A, LORA_B = ".lora_a", ".lora_b"
BATCH_SIZE, WARMUP_FRACTION = 16, 0.05  # of a language model's fine-tuning
_QUERY_AND_VALUE = {"q_proj", "v_proj", "q", "v", "query", "value"}  # in BART, T5 and BERT


@torch.no_grad()
def merge(model: nn.Module, updates: Updates) -> None:
    """Fold the updates into an fp32 model's weights, so that adapters cost nothing at inference."""
    for name, tensor in updates.items():
        if name.endswith(LORA_A):
            weight = name.removesuffix(LORA_A)
            model.get_parameter(weight).addmm_(updates[weight + LORA_B], tensor)
        elif not name.endswith(LORA_B):
            model.get_parameter(name).copy_(tensor)


def under(prefix: str, tensors: Updates) -> dict[str, Tensor]:
    """Select the tensors whose names start with `prefix`, and remove it from their names."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Updates) -> dict[str, Tensor]:
    """Put `prefix` before each tensor's name."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def attach_lora(model: Any, layers: Collection[str], rank: int) -> dict[str, nn.Parameter]:
    """Add LoRA adapters to the named linear layers, and return their weights, named as `Updates`.

    The adapters start as no change, and α equals the rank.
    """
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


def linear_layers(model: nn.Module, *parts: nn.Module) -> list[str]:
    """Name the linear layers inside some parts of a model.

    They are found by identity: a pattern such as "encoder" also matches a decoder's `encoder_attn`.
    """
    own = {module for part in parts for module in part.modules() if isinstance(module, nn.Linear)}
    return [name for name, module in model.named_modules() if module in own]


def query_and_value_layers(model: Any) -> list[str]:
    """Name the encoder's query and value projections, which are LoRA's usual targets."""
    names = linear_layers(model, model.get_encoder())
    found = [name for name in names if name.rpartition(".")[2] in _QUERY_AND_VALUE]
    if not found:
        raise InputError(
            "lora=true can't be used: this encoder has no separate query and value projections. "
            "Use unfreeze_layers instead."
        )
    return found


def decoder_layers(model: Any) -> list[str]:
    """Name the linear layers of an encoder-decoder's decoder, without the output layer."""
    return linear_layers(model, model.get_decoder())


def last_layer_weights(model: Any, count: int) -> dict[str, nn.Parameter]:
    """Return the weights of the encoder's last `count` layers by name, without unfreezing them."""
    stacks = (module for module in model.get_encoder().modules() if type(module) is nn.ModuleList)
    layers = next(stacks, nn.ModuleList())
    if count > len(layers):
        raise InputError(
            f"unfreeze_layers={count} can't be used: this encoder has {len(layers)}. Lower it."
        )
    chosen = set(layers[-count:].parameters())
    return {name: weight for name, weight in model.named_parameters() if weight in chosen}


class Example(NamedTuple):
    """Holds one sentence for a language model to learn."""

    prefix: list[int]  # the tokens that the model is given, starting with BOS
    target: list[int]  # the tokens that it must predict
    vector: Any = None  # the sentence vector that conditions it, if any


def targets(model: CausalModel, texts: Sequence[str], max_length: int) -> list[list[int]]:
    """Tokenize each text with EOS. A truncated text gets none: it didn't end there."""
    return [[*ids, model.end][:max_length] for ids in model.token_ids(texts)]


class LanguageModelTrainer(Trainer):
    """Fine-tunes `weights` by next-token prediction, for `steps` or, if that is 0, for `seconds`.

    A subclass names the stage, and may override `token_losses` to condition the model.
    """

    def __init__(
        self,
        model: CausalModel,
        weights: Mapping[str, nn.Parameter],
        optimiser: torch.optim.Optimizer,
        train: Sequence[Example],
        validation: Sequence[Example],
        config: Config,
        steps: int,
        seconds: float = 0.0,
    ) -> None:
        trained = nn.ParameterList(weights.values())
        order = TrainingOrder(_lengths(train), BATCH_SIZE, config.seed)
        optimisers = {"optimiser": optimiser}
        super().__init__(
            trained, optimisers, order, steps, model.compute, config.checkpoint_seconds
        )
        self.language_model, self.weights = model, weights
        self.unit = "steps" if steps else "seconds"
        self._train, self._validation, self._budget = train, validation, max(seconds, 1e-3)

    def backward(self, rows: Rows) -> Tensor:
        """Accumulate the gradients of one batch, and return its loss."""
        return self.loss([self._train[row] for row in rows])

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """Compute the mean negative log-likelihood per target token, in micro-batches.

        Unless gradients are disabled, each micro-batch adds its own before the next one runs.
        """
        compute, count = self.compute, sum(len(example.target) for example in examples)
        total = torch.zeros((), device=compute.device)
        for rows in batches_by_length(_lengths(examples), compute.batch_tokens):
            batch = [examples[row] for row in rows]
            ids, mask = pad_tokens([example.prefix + example.target for example in batch])
            prefix_lengths = torch.tensor([len(example.prefix) for example in batch])
            is_target = mask & (torch.arange(ids.shape[1]) >= prefix_lengths[:, None])
            with compute.autocast():
                losses = self.token_losses(send(ids, compute.device), batch)
            loss = (losses * send(is_target[:, 1:], compute.device)).sum() / count
            if torch.is_grad_enabled():
                loss.backward()
            total += loss.detach()
        return total

    def token_losses(self, ids: Tensor, examples: Sequence[Example]) -> Tensor:
        """Compute the loss [batch, length − 1] of each token after the first in a micro-batch."""
        return self.language_model.token_losses(ids)

    def fraction_done(self) -> float:
        """Return how much of the training is done, by steps or by the clock."""
        return self.steps_done / self.steps if self.steps else min(1, self.seconds / self._budget)

    def learning_rate_factor(self) -> float:
        """Warm the learning rate up, then decay it along a cosine."""
        done = self.fraction_done()
        return min(1, 0.1 + done / WARMUP_FRACTION) * (1 + math.cos(math.pi * done)) / 2

    def progress(self) -> tuple[int, int]:
        """Count steps where their number is known, and otherwise seconds."""
        if self.steps:
            return super().progress()
        seconds = math.ceil(self._budget)
        return int(self.fraction_done() * seconds), seconds

    def is_log_due(self) -> bool:
        """Log at a fixed interval, since the number of steps may not be known."""
        return self.steps_done % 25 == 0 or self.is_finished()

    def outcome(self) -> tuple[Updates, dict[str, Any]]:
        """Return the trained weights, and notes that include the validation loss."""
        self.language_model.model.eval().requires_grad_(False)
        notes = {"steps": self.steps_done, "seconds": round(self.seconds, 2)}
        with torch.no_grad(), seeded(0, self.compute.device):
            return self.weights, notes | {"validation_loss": self.loss(self._validation).item()}


def _lengths(examples: Sequence[Example]) -> Rows:
    return np.array([len(example.prefix) + len(example.target) for example in examples])

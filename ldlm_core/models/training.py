"""`fit` trains a model's denoiser: on latents that are encoded once, with a moving average."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.hooks import RemovableHandle

from ldlm_core.errors import (
    InputError,
    require_choice,
    require_count,
    require_fraction,
    require_number,
)
from ldlm_core.models.adaptation import Adaptation, AdaptingEncoder
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.batching import Rows, TrainingOrder
from ldlm_core.models.diffusion import Batch
from ldlm_core.models.examples import Dataset, Examples
from ldlm_core.models.failures import failure_in
from ldlm_core.models.files import key_of
from ldlm_core.models.finetune import prefixed
from ldlm_core.models.loop import (
    VALIDATIONS,
    Checkpoint,
    LogEntry,
    TrainingLoop,
    mean_loss,
    micro_batches,
    warm_cosine,
)
from ldlm_core.models.muon import Muon
from ldlm_core.models.progress import log
from ldlm_core.models.seeds import derive_seed
from ldlm_core.models.settings import require_known
from ldlm_core.models.tensor_files import read_tensors
from ldlm_core.models.weights import own_tensors, own_weights

EMA_COPY_STEPS = 100


@dataclass(frozen=True)
class Recipe:
    """A recipe holds the settings of `fit`. The defaults are the thesis's (Table A.1)."""

    steps: int = 50_000
    batch_size: int = 64
    batch_order: str = "random"  # or by_length, which pads less and so is faster on a CPU
    optimiser: str = "adamw"  # or muon, for the matrices of the denoiser's blocks
    learning_rate: float = 1e-4  # at its peak, between a linear warm-up and a cosine decay
    warmup_steps: int | None = None  # None takes 1,000, or a tenth of a shorter training
    weight_decay: float = 0.01  # which spares biases and norms
    gradient_clip: float = 1.0
    ema_decay: float = 0.9999  # the moving average's largest
    seed: int = 0  # of the batches and the noise

    def __post_init__(self) -> None:
        require_count("steps", self.steps, least=1)
        require_count("batch_size", self.batch_size, least=1)
        require_choice("batch_order", self.batch_order, ("random", "by_length"))
        require_choice("optimiser", self.optimiser, ("adamw", "muon"))
        require_fraction("ema_decay", self.ema_decay)
        require_number("weight_decay", self.weight_decay, 0, math.inf)
        require_count("warmup_steps", self.warmup_steps or 0)
        for name in ("learning_rate", "gradient_clip"):  # at 0, either would stop all learning
            require_number(name, getattr(self, name), 1e-12, math.inf)

    @property
    def warmup(self) -> int:
        """Return the number of warm-up steps."""
        return min(1000, self.steps // 10) if self.warmup_steps is None else self.warmup_steps

    def rate(self, step: float) -> float:
        """Return the fraction of the peak learning rate that a step takes."""
        return warm_cosine(step, self.warmup, self.steps)


def fit(
    model: DiffusionLM,
    texts: Sequence[str],
    *,
    labels: Sequence[Any] | None = None,
    sources: Sequence[str] | None = None,
    validation: Examples | Sequence[str] | None = None,
    loss: Callable[[Batch], Tensor] | None = None,
    adaptation: Adaptation | None = None,
    checkpoint: str | PathLike[str] | Checkpoint | None = None,
    on_log: Callable[[list[LogEntry]], object] | None = None,
    **recipe: Any,
) -> list[LogEntry]:
    """Train a model on texts, leave it with the moving average of its weights, and return the log.

    `loss` maps a batch to a number, and is `model.loss` unless given. It is also what is measured
    on any `validation` texts. With an `adaptation`, the encoder trains too. Calling `fit` again
    with the same `checkpoint` file resumes. `on_log` gets the log so far, while the model has its
    averaged weights. The other keywords are those of `Recipe`.
    """
    require_known(recipe, [own.name for own in fields(Recipe)])
    settings, examples = Recipe(**recipe), _checked(model, Examples(texts, labels, sources))
    if validation is not None:
        given = validation if isinstance(validation, Examples) else Examples(validation)
        validation = _checked(model, given)
    if not (loss is None or callable(loss)):
        raise InputError(f"fit's loss is a function of a batch. Give {loss=} to from_encoder.")
    saved = Checkpoint(Path(checkpoint)) if isinstance(checkpoint, str | PathLike) else checkpoint
    identity = _identity([repr(settings), repr(adaptation), examples], model, saved)

    train, objective = model.dataset(examples).on(model.compute), loss or model.loss
    unseen = model.dataset(validation) if validation else None
    encoder = None
    if adaptation:
        encoder = AdaptingEncoder(
            adaptation, model, settings.steps, settings.seed, examples, validation
        )
        objective = encoder.extend(objective)

    def validation_loss(dataset: Dataset, step: int) -> float:
        batches = read_batches(
            model, dataset, np.arange(len(dataset.lengths)), False, encoder, step
        )
        return mean_loss(objective, batches, model.compute)

    loop, average = training_loop(model, objective, train, settings, encoder)
    loop.tensors = {**loop.tensors, "identity": identity}
    model.eval()
    floors = {"initial_loss": validation_loss(unseen, 0)} if unseen else {}
    with _ignoring_input(model):
        floors |= {"trivial_loss": validation_loss(unseen, 0)} if unseen else {}

    model.train()
    for entry in loop.run(saved):
        with average.applied():
            step, before = entry["step"], loop.history[-2]["step"] if loop.history[1:] else 0
            if unseen and step * VALIDATIONS // loop.steps > before * VALIDATIONS // loop.steps:
                entry["validation_loss"] = validation_loss(unseen, step)
            if step == loop.steps:
                entry |= floors
            if encoder:
                entry |= encoder.probe(step, loop.history)
            if on_log:
                on_log(loop.history)
    average.keep()
    if encoder and loop.steps_done == loop.steps:  # a training that was stopped can still go on
        model.update(encoder.updates())
    if failure_in(loop.history) == "diverged":
        log.warning(f"The denoiser diverged: it ended worse than an untrained one. {loop.remedy}.")
    return loop.history


def training_loop(
    model: DiffusionLM,
    loss: Callable[[Any], Tensor],
    dataset: Dataset,
    recipe: Recipe,
    encoder: AdaptingEncoder | None = None,
) -> tuple[TrainingLoop[Any], "MovingAverage"]:
    """Set up the batches, the optimisers and the moving average around a loss function."""
    by_length = recipe.batch_order == "by_length"
    order = TrainingOrder(dataset.lengths, recipe.batch_size, recipe.seed, by_length)

    def batches(step: int) -> Iterator[tuple[Any, float]]:
        self_condition = derive_seed(recipe.seed, step) % 2 == 0  # in a random half of the steps
        return read_batches(model, dataset, order.rows(step), self_condition, encoder, step)

    average, rates = (
        MovingAverage(model, recipe.ema_decay),
        f"learning_rate (now {recipe.learning_rate:g})",
    )
    adapters, encoder_rate = [], recipe.learning_rate
    if encoder:
        adapters = list(encoder.weights.values())
        if encoder.settings.learning_rate:
            encoder_rate = encoder.settings.learning_rate
            rates += f" or encoder_learning_rate (now {encoder_rate:g})"
    loop = TrainingLoop(
        loss,
        batches,
        tensors={
            **own_tensors(model),
            **prefixed("average.", average.named_as_stored()),
            **{f"encoder.{number}": weight for number, weight in enumerate(adapters)},
        },
        optimisers=_optimisers(model, recipe, _groups(adapters, encoder_rate, recipe.weight_decay)),
        compute=model.compute,
        steps=recipe.steps,
        rate=recipe.rate,
        stage="Training the denoiser",
        remedy=f"Lower {rates}, raise warmup_steps, or set precision='fp32'",
        seed=recipe.seed,
        gradient_clip=recipe.gradient_clip,
        clipped_apart=adapters,  # so that the encoder's large gradient doesn't slow the denoiser
        average=average,
        replays=model.compute.replays,
        log_steps=encoder.probe_steps if encoder else (),
    )
    return loop, average


def read_batches(
    model: DiffusionLM,
    dataset: Dataset,
    rows: Rows,
    self_condition: bool,
    encoder: AdaptingEncoder | None = None,
    step: int = 0,
) -> Iterator[tuple[Any, float]]:
    """Read rows of a data set as micro-batches that fit the device, each with its share."""
    compute = model.compute

    def padded(longest: int) -> int:
        return min(compute.padded_length(longest), model.max_length)

    for own, share in micro_batches(rows, dataset.lengths, compute):
        source = encoder.dataset_at(step, dataset) if encoder else dataset
        batch = source.batch(own, model.device, padded)._replace(self_condition=self_condition)
        yield encoder.batch_at(step, batch) if encoder else batch, share


class MovingAverage:
    """This is an exponential moving average (EMA) of a model's own weights."""

    def __init__(self, model: DiffusionLM, largest_decay: float) -> None:
        self._model, self._largest_decay, self._live = model, largest_decay, own_weights(model)
        self.weights = {name: weight.detach().clone() for name, weight in self._live.items()}

    def fraction(self, step: int) -> float:
        """Return how far the average moves toward the weights after this many steps."""
        return 1 - ema_decay(step, self._largest_decay)

    @torch.no_grad()
    def update(self, fraction: Tensor) -> None:
        """Move the average toward the weights. A graph would freeze a fraction that is a number."""
        averages, live = list(self.weights.values()), list[Tensor](self._live.values())
        torch._foreach_lerp_(averages, live, [fraction] * len(live))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights, in evaluation mode, while the block lasts."""
        live = {name: weight.data for name, weight in self._live.items()}
        self.keep()
        try:
            yield
        finally:
            self._assign(live)
            self._model.train()

    def keep(self) -> None:
        """Give the model the averaged weights for good, and put it in evaluation mode."""
        self._assign(self.weights)
        self._model.eval()

    def named_as_stored(self) -> dict[str, Tensor]:
        """Name the averages as checkpoints do: the denoiser's alone, and others under `model.`."""
        named = prefixed("model.", self.weights).items()
        return {name.removeprefix("model.denoiser."): weight for name, weight in named}

    def _assign(self, values: Mapping[str, Tensor]) -> None:
        for name, weight in self._live.items():
            weight.data = values[name]


def ema_decay(step: int, cap: float) -> float:
    """Return the moving average's decay. A fixed 0.9999 would leave a short run at its start."""
    return min(cap, 1 - (1 + max(0, step - EMA_COPY_STEPS)) ** -0.75)


def muon_weights(model: DiffusionLM) -> dict[str, nn.Parameter]:
    """Select the weights that Muon trains: the matrices of the denoiser's blocks."""
    blocks = ("denoiser.blocks.", "denoiser.backbone.transformer.blocks.")
    return {
        name: weight
        for name, weight in own_weights(model).items()
        if name.startswith(blocks) and weight.ndim == 2 and "modulation" not in name
    }


def _optimisers(
    model: DiffusionLM, recipe: Recipe, encoder_groups: list[dict[str, Any]]
) -> dict[str, torch.optim.Optimizer]:
    """Build the optimisers, under the names that checkpoints store their state by."""
    for_muon = muon_weights(model) if recipe.optimiser == "muon" else {}
    others = [weight for name, weight in own_weights(model).items() if name not in for_muon]
    rate, decay = recipe.learning_rate, recipe.weight_decay
    optimisers: dict[str, torch.optim.Optimizer] = {}
    if groups := _groups(others, rate, decay) + encoder_groups:
        optimisers["optimiser"] = torch.optim.AdamW(groups, betas=(0.9, 0.999), fused=True)
    if for_muon:
        groups = _groups(list(for_muon.values()), rate, decay)
        optimisers["muon"] = Muon(groups, model.compute.dtype)
    return optimisers


def _groups(weights: Sequence[Tensor], rate: float, weight_decay: float) -> list[dict[str, Any]]:
    matrices = [weight for weight in weights if weight.ndim > 1]
    biases_and_norms = [weight for weight in weights if weight.ndim <= 1]
    return [
        {"params": own, "weight_decay": decay, "lr": rate}
        for own, decay in ((matrices, weight_decay), (biases_and_norms, 0.0))
        if own
    ]


def _checked(model: DiffusionLM, examples: Examples) -> Examples:
    """Check examples, which must have labels and sources if and only if the model does."""
    for name, is_needed in (("labels", bool(model.labels)), ("sources", model.parts.paired)):
        if is_needed != (getattr(examples, name) is not None):
            raise InputError(
                f"This model was made {'with' if is_needed else 'without'} {name}. Give {name} to "
                "from_encoder, to fit and in any validation Examples, or to none of them."
            )
    return examples.checked()


def _ignoring_input(model: DiffusionLM) -> RemovableHandle:
    """Make the denoiser return zero, which is the mean latent, until the block ends."""
    return model.denoiser.register_forward_hook(
        lambda _, inputs, output: tree_map_only(Tensor, torch.zeros_like, output)
    )


def _identity(inputs: list[Any], model: DiffusionLM, checkpoint: Checkpoint | None) -> Tensor:
    """Hash what a training is, and refuse another's checkpoint, which would resume wrongly."""
    own = model.settings.recorded().items()
    settings = {name: value for name, value in own if name not in model.settings.for_sampling}
    encoder = model.parts.pretrained["encoder"].revision
    identity = torch.tensor(int(key_of([inputs, settings, encoder, type(model).__name__]), 16))
    if checkpoint and checkpoint.is_checked and checkpoint.path.exists():
        stored = read_tensors(checkpoint.path, "Delete it to train again from step 0")[0]
        if stored.get("identity", identity) != identity:
            raise InputError(
                f"{checkpoint.path} is from a training with other texts or settings, or of another "
                "class. Name another file, or delete it to train again from step 0."
            )
    return identity

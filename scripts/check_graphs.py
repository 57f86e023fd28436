"""Compare replayed steps with eager ones, in their results and their speed, for `check_gpu`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.profiler import profile

from ldlm_core.models.adaptation import Adaptation, AdaptingEncoder
from ldlm_core.models.device import Compute
from ldlm_core.models.diffusion import Batch
from ldlm_core.models.examples import Examples
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.loop import TrainingLoop
from ldlm_core.models.parts import Parts
from ldlm_core.models.training import Recipe, training_loop
from ldlm_core.models.weights import load_tensors, stored_tensors
from notebooks.helpers.benchmark.timing import Work, alternate, timed

TOLERANCE = 0.01  # of a step's loss, which allows for bf16 and for kernels that sum in any order
_PATHS = {"eager": False, "replayed": True}
_LISTED_KERNELS = 20


@dataclass(frozen=True)
class Trial:
    """A trial says how much each comparison computes."""

    compared_steps: int = 60  # in which the usual shapes are also captured
    timed_steps: int = 10  # in each round
    sentences: int = 1000


class WithHead(LatentDiffusionLM):
    """This stands for a user's subclass: it also learns to read tokens from the latents."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.head = nn.Linear(self.width, self.vocabulary_size)

    def loss(self, batch: Batch) -> Tensor:
        tokens = F.cross_entropy(self.head(batch.x).mT, batch.ids, reduction="none")
        return super().loss(batch) + (tokens * batch.mask).sum() / batch.mask.sum()


def check_graphs(
    models: Mapping[str, Any],
    examples: Examples,
    compute: Compute,
    recipe: Recipe,
    rounds: int,
    trial: Trial,
) -> dict[str, Any]:
    """Train and sample by both paths. `models` has one of each kind."""
    tokens, muon = models["tokens"], replace(recipe, optimiser="muon")
    subclass = WithHead.build(tokens.parts)
    load_tensors(subclass, stored_tensors(subclass) | stored_tensors(tokens))
    cases = {
        "thesis": (tokens, recipe, None),
        "lora": (tokens, recipe, Adaptation()),
        "subclass": (subclass, recipe, None),
        "flow": (models["flow"], muon, None),
        "sentence": (models["sentence"], recipe, None),
        "words": (models["words"], muon, None),
    }
    training = {}
    for name, (model, own, adaptation) in cases.items():
        twins = _twins(model, compute).items()
        loops = {path: _loop(twin, examples, own, adaptation) for path, twin in twins}
        training[name] = _compare_steps(loops, compute, rounds, trial)
    return {
        "agrees_with_eager": all(own["loss_difference"] < TOLERANCE for own in training.values()),
        "training": training,
        "sampling": _compare_sampling(_twins(tokens, compute), compute, trial.sentences),
    }


def summary(record: Mapping[str, Any]) -> list[str]:
    """Describe the result of `check_graphs`, a line for each comparison."""
    lines = [f"Replay {'agrees' if record['agrees_with_eager'] else 'DOES NOT AGREE'} with eager."]
    for name, own in record["training"].items():
        eager, replayed = (1000 * own["seconds"][path]["median"] for path in _PATHS)
        refusal = f" It was not replayed, because {own['refusal']}." if own["refusal"] else ""
        lines.append(f"  {name}: {eager:.1f} ms a step eager, {replayed:.1f} ms replayed.{refusal}")
    sampling = record["sampling"]
    eager, replayed = (sampling["seconds"][path] for path in _PATHS)
    return [
        *lines,
        f"  {sampling['n']:,} sentences: {eager:.1f} s eager, {replayed:.1f} s replayed.",
    ]


def _twins(model: Any, compute: Compute) -> dict[str, Any]:
    tensors = stored_tensors(model)
    return {
        path: model.build(replace(model.parts, compute=replace(compute, cuda_graphs=on)), tensors)
        for path, on in _PATHS.items()
    }


def _loop(
    model: Any, examples: Examples, recipe: Recipe, adaptation: Adaptation | None
) -> TrainingLoop[Any]:
    dataset, loss, encoder = model.dataset(examples).on(model.compute), model.loss, None
    if adaptation:
        encoder = AdaptingEncoder(adaptation, model, recipe.steps, recipe.seed, examples, None)
        loss = encoder.extend(loss)
    return training_loop(model.train(), loss, dataset, recipe, encoder)[0]


def _steps(loop: TrainingLoop[Any], count: int) -> Tensor:
    return torch.stack([loop.step() for _ in range(count)])


def _compare_steps(
    loops: Mapping[str, TrainingLoop[Any]], compute: Compute, rounds: int, trial: Trial
) -> dict[str, Any]:
    eager, replayed = (_steps(loops[path], trial.compared_steps) for path in _PATHS)
    count, replay = trial.timed_steps, loops["replayed"].replay
    sides = {path: Work(partial(_steps, loop, count), count) for path, loop in loops.items()}
    seconds = alternate("Eager and replayed steps", sides, rounds, compute)
    with profile() as profiler:
        timed(sides["replayed"].run, compute)
    kernels = sorted(profiler.key_averages(), key=lambda own: -own.self_device_time_total)
    assert replay is not None
    replay.reset()
    return {
        "loss_difference": ((replayed - eager) / eager).abs().max().item(),
        "seconds": seconds,
        "replayed_steps": replay.replays,
        "refusal": replay.refusal,
        "slowest_kernels": [  # in a replayed step, to show what is worth fusing
            {
                "name": own.key[:120],
                "calls": own.count / count,
                "seconds": own.self_device_time_total / 1e6 / count,
            }
            for own in kernels[:_LISTED_KERNELS]
        ],
    }


def _compare_sampling(twins: Mapping[str, Any], compute: Compute, n: int) -> dict[str, Any]:
    """Time n sentences from noise to text. A random decoder writes to the greatest length."""
    twins["eager"].generate(1, sampling_steps=1)  # which loads the kernels
    seconds = {path: timed(partial(twin.generate, n), compute) for path, twin in twins.items()}
    decoding = timed(partial(twins["eager"].generate, n, sampling_steps=1), compute)
    return {
        "n": n,
        "seconds": seconds | {"with_one_step": decoding},
        "replayed_calls": twins["replayed"].replayed_calls,
    }

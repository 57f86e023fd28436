"""One training step and one sampling step, ours beside the baseline's. It needs torch alone."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.denoisers import token_flops
from ldlm_core.diffusion import SentenceNoise, ddim, estimator, sample, sampling_times
from ldlm_core.runtime.batching import Rows, TrainingOrder, batches_by_length, length_mask
from ldlm_core.runtime.device import Compute, seeded, send
from ldlm_core.training.denoiser import DataLoader, DenoiserTrainer
from notebooks.helpers.benchmark.published_procedure import SAMPLING_BATCH, PublishedProcedure
from notebooks.helpers.benchmark.timing import Work, alternate, working_memory

if TYPE_CHECKING:  # the GPU check runs on machines that lack pydantic
    from ldlm_core.config import Config

STRATA = 3  # of length: each round times a short, a middling and a long batch
CHAIN = 4  # sampling steps timed at once

Step = Callable[[Rows, bool], None]  # (the batch, whether it self-conditions)


@dataclass(frozen=True)
class Steps:
    """What both sides are timed on."""

    baseline: PublishedProcedure  # with the untrained denoiser that both sides start from
    config: "Config"
    loader: DataLoader  # ours, of the training sentences
    width: int
    max_length: int
    encode_padded: Callable[[Rows], tuple[Tensor, Tensor]]  # the baseline's latents, and their mask

    @property
    def compute(self) -> Compute:
        return self.loader.compute

    @property
    def lengths(self) -> Rows:
        return self.loader.latents.lengths

    @property
    def computes(self) -> dict[str, Compute]:
        """By precision: fp32, and bf16 too where that is the default."""
        return {p: replace(self.compute, precision=p) for p in ("fp32", self.compute.precision)}


def randomise(denoiser: nn.Module) -> None:
    """With its zero-initialised layers, any two paths would agree on zero."""
    with seeded(0, torch.device("cpu")):
        for layer in denoiser.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()


def time_training(bench: Steps, rounds: int) -> dict[str, Any]:
    """Seconds a step. Both sides take every batch once with self-conditioning and once without."""
    config, lengths = bench.config, bench.lengths
    order = TrainingOrder(lengths, config.batch_size, config.seed)
    epoch = [order.rows(step) for step in range(len(lengths) // config.batch_size)]
    batches = typical_batches(epoch, lengths)
    mixed = np.random.default_rng(0).permutation(len(lengths))[: config.batch_size]

    def baseline_step(rows: Rows, self_condition: bool) -> None:
        bench.baseline.train_step(
            *bench.encode_padded(rows), bench.loader.labels[rows], self_condition
        )

    # Padded to max_length, every batch costs the baseline the same.
    plans: dict[str, tuple[Step, list[Rows]]] = {"baseline": (baseline_step, [mixed])}
    plans |= {name: (_our_step(bench, own), batches) for name, own in bench.computes.items()}
    sides, memory = {}, {}
    for name, (step, own) in plans.items():
        step(own[-1], True)  # warms up, and makes the optimiser's state
        memory[name] = working_memory(partial(step, own[-1], True), bench.compute)
        calls = [partial(step, rows, flag) for rows, flag in product(own, (False, True))]
        sides[name] = Work(partial(_call_each, calls), len(calls))

    tokens = float(np.mean([lengths[rows].sum() for rows in batches]))
    denoiser = bench.baseline.average
    plain, conditioned = token_flops(denoiser, False), token_flops(denoiser, True)
    flops = tokens * (3 * plain + (plain + 3 * conditioned)) / 2
    seconds = alternate("Training steps", sides, rounds, bench.compute)
    return _record(seconds, memory, tokens / config.batch_size, flops)


def _our_step(bench: Steps, compute: Compute) -> Step:
    diffusion, loader = (
        copy.deepcopy(bench.baseline.diffusion),
        replace(bench.loader, compute=compute),
    )
    trainer = DenoiserTrainer(bench.config, diffusion, loader, loader)

    def step(rows: Rows, self_condition: bool) -> None:
        while trainer.self_conditions() != self_condition:
            trainer.steps_done += 1
        trainer.step(rows)

    return step


def time_sampling(bench: Steps, n: int, rounds: int) -> dict[str, Any]:
    """Seconds a step for each sentence, on batches typical of generating n."""
    lengths = np.random.default_rng(0).choice(bench.lengths, n)
    plan = list(batches_by_length(lengths, bench.compute.batch_tokens))
    batches = [lengths[rows] for rows in typical_batches(plan, lengths)]
    mixed = lengths[:SAMPLING_BATCH]

    plans: dict[str, Any] = {"baseline": (partial(baseline_latents, bench), [mixed])}
    plans |= {name: (our_sampler(bench, own), batches) for name, own in bench.computes.items()}
    sides, memory, outputs = {}, {}, {}
    for name, (draw, own) in plans.items():
        outputs[name] = draw(mixed)[:, : mixed.max()].cpu()[length_mask(mixed)]  # also warms up
        memory[name] = working_memory(partial(draw, own[-1]), bench.compute)
        calls = [partial(draw, batch) for batch in own]
        sides[name] = Work(partial(_call_each, calls), CHAIN * sum(map(len, own)))

    tokens, denoiser = float(np.concatenate(batches).mean()), bench.baseline.average
    flops = tokens * (token_flops(denoiser, False) + (CHAIN - 1) * token_flops(denoiser)) / CHAIN
    seconds = alternate("Sampling steps", sides, rounds, bench.compute)
    gaps = {
        name: (outputs[name] - outputs["baseline"]).abs().max().item() for name in bench.computes
    }
    return {**_record(seconds, memory, tokens, flops), "largest_difference": gaps}


def our_sampler(bench: Steps, compute: Compute) -> Callable[[Rows], Tensor]:
    diffusion = copy.deepcopy(bench.baseline.diffusion)
    compute.place(diffusion.denoiser, compute.dtype).eval().requires_grad_(False)

    def latents(lengths: Rows) -> Tensor:
        noise = SentenceNoise(range(len(lengths)), lengths.tolist(), bench.width, compute.device)
        estimate_x = estimator(diffusion, send(length_mask(lengths), compute.device))
        return sample(ddim, estimate_x, noise, diffusion.alpha, sampling_times(CHAIN))

    return latents


def baseline_latents(bench: Steps, lengths: Rows) -> Tensor:
    """From the same noise as `our_sampler`, so that the two can be compared."""
    baseline, padding = bench.baseline, bench.max_length - int(lengths.max())
    mask = F.pad(length_mask(lengths), (0, padding)).to(baseline.device)
    noise = SentenceNoise(range(len(lengths)), lengths.tolist(), bench.width, baseline.device)
    return sample(
        ddim,
        lambda z, t, previous: baseline.estimate_x(z, t, mask, previous),
        lambda: F.pad(noise(), (0, 0, 0, padding)),
        baseline.diffusion.alpha,
        sampling_times(CHAIN),
    )


def typical_batches(batches: Sequence[Rows], lengths: Rows) -> list[Rows]:
    """From each third of the batches by length, the one nearest that third's mean length."""
    if len(batches) < 2 * STRATA:  # as on a GPU: thirds of so few would be lopsided
        return list(batches)
    means = np.array([lengths[rows].mean() for rows in batches])
    strata = np.array_split(np.argsort(means), STRATA)
    return [batches[s[np.abs(means[s] - means[s].mean()).argmin()]] for s in strata]


def _call_each(calls: Sequence[Callable[[], object]]) -> None:
    for call in calls:
        call()


def _record(
    seconds: Mapping[str, Any], memory: Mapping[str, float], tokens: float, flops: float
) -> dict[str, Any]:
    return {
        "seconds": seconds,
        "working_memory_gb": memory,
        "mean_length_timed": tokens,
        "useful_flops": flops,  # for each unit of `seconds`, on real tokens only
    }

"""One training step and one sampling step, ours beside the baseline's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.batching import Rows, TrainingOrder, batches_by_length, length_mask
from ldlm_core.models.device import Compute, send
from ldlm_core.models.diffusion import ddim, sample
from ldlm_core.models.examples import Dataset
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.seeds import SentenceNoise, seeded
from ldlm_core.models.training import Recipe, read_batches, training_loop
from ldlm_core.models.weights import stored_tensors
from notebooks.helpers.benchmark.published_procedure import SAMPLING_BATCH, PublishedProcedure
from notebooks.helpers.benchmark.timing import Work, alternate, working_memory

STRATA = 3  # of length: each round times a short, a middling and a long batch
CHAIN = 4  # sampling steps timed at once

Step = Callable[[Rows, bool], None]  # (the batch, whether it self-conditions)


@dataclass(frozen=True)
class Steps:
    """This holds what both sides are timed on."""

    # By precision: fp32, and then bf16 where that is the default. All have the same weights.
    models: Mapping[str, LatentDiffusionLM]
    recipe: Recipe
    dataset: Dataset  # ours, of the training sentences
    stock: Autoencoder  # the baseline's, in fp32 and on PyTorch's own kernels

    @property
    def model(self) -> LatentDiffusionLM:
        return list(self.models.values())[-1]

    @property
    def compute(self) -> Compute:
        return self.model.compute

    @property
    def lengths(self) -> Rows:
        return self.dataset.lengths

    @cached_property
    def baseline(self) -> PublishedProcedure:
        return PublishedProcedure(self.model, self.recipe)

    @torch.no_grad()
    def encode_padded(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Run the baseline's encoder on sentences that are padded to `max_length`."""
        ids, mask = self.stock.token_batch([self.dataset.texts[row] for row in rows])
        ids, mask = (F.pad(own, (0, self.stock.max_length - own.shape[1])) for own in (ids, mask))
        return self.stock.encode(ids, mask), mask


def token_flops(denoiser: nn.Module, with_estimate: bool = True) -> int:
    """Count the FLOPs that a forward pass spends on matrix products for each token."""
    per_sentence = ["time", "modulation"]
    if not with_estimate or getattr(denoiser, "estimate_input", None) is None:
        per_sentence += ["estimate_input", "cross_attention.key", "cross_attention.value"]
    return sum(
        2 * layer.weight.numel()
        for name, layer in denoiser.named_modules()
        if isinstance(layer, nn.Linear) and not any(part in name for part in per_sentence)
    )


def randomise(denoiser: nn.Module) -> None:
    """With its zero-initialised layers, any two paths would agree on zero."""
    with seeded(0, next(denoiser.parameters()).device):
        for layer in denoiser.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()


def time_training(bench: Steps, rounds: int) -> dict[str, Any]:
    """Seconds a step. Both sides take every batch once with self-conditioning and once without."""
    config, lengths = bench.recipe, bench.lengths
    by_length = config.batch_order == "by_length"
    order = TrainingOrder(lengths, config.batch_size, config.seed, by_length)
    epoch = [order.rows(step) for step in range(len(lengths) // config.batch_size)]
    batches = typical_batches(epoch, lengths)
    mixed = np.random.default_rng(0).permutation(len(lengths))[: config.batch_size]

    def baseline_step(rows: Rows, self_condition: bool) -> None:
        latents, mask = bench.encode_padded(rows)
        x, labels = bench.model.normaliser.normalise(latents), bench.dataset.labels[rows]
        bench.baseline.train_step(x, mask, labels, self_condition)

    # Padded to max_length, every batch costs the baseline the same.
    plans: dict[str, tuple[Step, list[Rows]]] = {"baseline": (baseline_step, [mixed])}
    plans |= {name: (_our_step(bench, own), batches) for name, own in bench.models.items()}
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


def _our_step(bench: Steps, model: LatentDiffusionLM) -> Step:
    """Train a twin of the model, so that sampling still has the baseline's weights."""
    twin = type(model).build(model.parts, stored_tensors(model)).train()
    loop, _ = training_loop(twin, twin.loss, bench.dataset, bench.recipe)

    def step(rows: Rows, self_condition: bool) -> None:
        loop.batches = lambda _: read_batches(twin, bench.dataset, rows, self_condition)
        loop.step()

    return step


def time_sampling(bench: Steps, n: int, rounds: int) -> dict[str, Any]:
    """Seconds a step for each sentence, on batches typical of generating n."""
    lengths = np.random.default_rng(0).choice(bench.lengths, n)
    plan = list(batches_by_length(lengths, bench.compute.batch_tokens))
    batches = [lengths[rows] for rows in typical_batches(plan, lengths)]
    mixed = lengths[:SAMPLING_BATCH]

    plans: dict[str, Any] = {"baseline": (partial(baseline_latents, bench), [mixed])}
    plans |= {name: (our_sampler(own), batches) for name, own in bench.models.items()}
    sides, memory, outputs = {}, {}, {}
    for name, (draw, own) in plans.items():
        outputs[name] = draw(mixed)[:, : mixed.max()].cpu()[length_mask(mixed)]  # also warms up
        memory[name] = working_memory(partial(draw, own[-1]), bench.compute)
        calls = [partial(draw, batch) for batch in own]
        sides[name] = Work(partial(_call_each, calls), CHAIN * sum(map(len, own)))

    tokens, denoiser = float(np.concatenate(batches).mean()), bench.baseline.average
    flops = tokens * (token_flops(denoiser, False) + (CHAIN - 1) * token_flops(denoiser)) / CHAIN
    seconds = alternate("Sampling steps", sides, rounds, bench.compute)
    gaps = {name: (outputs[name] - outputs["baseline"]).abs().max().item() for name in bench.models}
    return {**_record(seconds, memory, tokens, flops), "largest_difference": gaps}


def our_sampler(model: LatentDiffusionLM) -> Callable[[Rows], Tensor]:
    twin = type(model).build(model.parts, stored_tensors(model))
    twin.denoiser.to(twin.compute.dtype)  # as a call casts it once, for all of its batches
    request = twin.request(sampling_steps=CHAIN)

    def latents(lengths: Rows) -> Tensor:
        own = replace(request.for_seeds(range(len(lengths))), lengths=lengths.tolist())
        with twin.inference():
            return twin.latents(own, send(length_mask(lengths), twin.device))

    return latents


def baseline_latents(bench: Steps, lengths: Rows) -> Tensor:
    """From the same noise as `our_sampler`, so that the two can be compared."""
    baseline, padding = bench.baseline, bench.model.max_length - int(lengths.max())
    mask = F.pad(length_mask(lengths), (0, padding)).to(baseline.device)
    noise = SentenceNoise(range(len(lengths)), lengths.tolist(), bench.model.width, baseline.device)
    return sample(
        ddim,
        lambda z, t, previous: baseline.estimate_x(z, t, mask, previous),
        lambda: F.pad(noise(), (0, 0, 0, padding)),
        bench.model.exact_alpha,
        CHAIN,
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

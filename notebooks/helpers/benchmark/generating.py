"""Generation from end to end, beside the published procedure's."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ldlm_core.models.decoding import STRATEGIES
from ldlm_core.models.progress import Progress
from ldlm_core.study.config import Config
from notebooks.helpers.benchmark import published_procedure
from notebooks.helpers.benchmark.bench import Bench
from notebooks.helpers.benchmark.steps import CHAIN, baseline_latents
from notebooks.helpers.benchmark.text import by_generate
from notebooks.helpers.benchmark.timing import spread, timed


def time_generation(bench: Bench, defaults: Config, n: int, rounds: int) -> dict[str, Any]:
    """n sentences from noise to text. Ours is run whole; the baseline's time is extrapolated.

    The baseline decodes the latents of real sentences, which end on time. Ours decodes what the
    untrained denoiser made, which often runs to the limit: that too errs in the baseline's favour.
    """
    compute, model = bench.compute, bench.steps.model
    request = model.request(sampling_steps=defaults.sampling_steps, decoding=defaults.decoding)
    random = np.random.default_rng(0)
    denoising, decoding = [], []

    def time_baseline_batches() -> None:
        for _ in range(rounds):
            rows = random.permutation(len(bench.texts))[: published_procedure.SAMPLING_BATCH]
            chain = timed(
                partial(baseline_latents, bench.steps, bench.steps.lengths[rows]), compute
            )
            denoising.append(chain / CHAIN * published_procedure.SAMPLING_STEPS * n / len(rows))
            latents = bench.steps.encode_padded(rows)
            decoding.append(
                timed(
                    partial(by_generate, bench.steps.stock, *latents, STRATEGIES["beam"]), compute
                )
                * n
                / len(rows)
            )

    time_baseline_batches()  # before and after ours, in case the machine's speed drifts
    progress = Progress("Generating", n)
    ours = timed(lambda: model.draw(n, 0, replace(request, on_batch=progress.advance)), compute)
    time_baseline_batches()
    return {
        "n": n,
        "sampling_steps": defaults.sampling_steps,
        "decoding": defaults.decoding,
        "seconds": ours,
        "baseline_seconds_extrapolated": spread(np.add(denoising, decoding).tolist()),
        "baseline_decoding_seconds_extrapolated": spread(decoding),
    }

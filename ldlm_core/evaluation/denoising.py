"""What a denoiser of sentence vectors has learnt beyond their Gaussian."""

from collections.abc import Iterator

import torch

from ldlm_core.config import Config
from ldlm_core.data.corpus import Corpus
from ldlm_core.diffusion import Batch, Diffusion, diffusion_loss
from ldlm_core.evaluation.scores import FITTED_GAUSSIAN, MODEL, Row, score_row
from ldlm_core.evaluation.subsets import Subset, largest_subset
from ldlm_core.generation.model import TextModel
from ldlm_core.runtime.device import derive_seed

_NOISINGS = 8  # of each sentence


@torch.no_grad()
def denoising_scores(
    model: TextModel, gaussian: Diffusion, corpus: Corpus, split: str, config: Config
) -> Iterator[Row]:
    """Squared error on the same noised vectors. Neither is told a label: the Gaussian has none."""
    draw = Subset((config.sampling_seed,), largest_subset(config, corpus, split).n)
    x, mask = model.space.encode(draw.real(corpus, split))
    model.space.compute.place(gaussian.denoiser).eval()
    unlabelled = [1] * draw.n, [gaussian.null_class] * draw.n
    seeds = ([derive_seed(turn, row) for row in range(draw.n)] for turn in range(_NOISINGS))
    batches = [Batch(x, mask, *unlabelled, own) for own in seeds]
    for variant, diffusion in ((MODEL, model.diffusion), (FITTED_GAUSSIAN, gaussian)):
        losses = torch.cat([diffusion_loss(diffusion, batch, "l2", 0, False) for batch in batches])
        yield score_row("denoiser_loss", losses.mean().item(), variant, draw, reference=split)

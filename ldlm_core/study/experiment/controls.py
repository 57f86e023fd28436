"""The control experiments that are scored beside a model, and the scores that only its kind has."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.data.corpus import HELD_OUT, Corpus, random_subset
from ldlm_core.evaluation.control import infill_scores
from ldlm_core.evaluation.references import round_trip_scores
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import (
    FITTED_GAUSSIAN,
    FROZEN_DECODER,
    FROZEN_ENCODER,
    MODEL,
    NEAREST_TOKEN,
    PLAIN_WRITER,
    PURE_NOISE,
    Row,
    score_row,
)
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.autoencoder import spread
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.batching import length_mask
from ldlm_core.models.denoisers import Shape
from ldlm_core.models.diffusion import DIFFUSION_STEPS, add_noise, estimate, sentence_distance
from ldlm_core.models.examples import Examples
from ldlm_core.models.flow import FlowLM
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.loop import micro_batches
from ldlm_core.models.progress import Progress
from ldlm_core.models.seeds import seeded
from ldlm_core.models.sentence.denoiser import VectorDenoiser
from ldlm_core.models.sentence.model import SentenceDiffusionLM
from ldlm_core.study.config import Config

# This maps (noise [batch, length, width], its mask) to latents, in the sampler's place.
StandIn = Callable[[Tensor, Tensor], Tensor]

_GAUSSIAN_SENTENCES = 1000  # which give some 25 vectors for each dimension
_PROTOTYPE_SENTENCES = 10_000  # from which each token's mean vector is taken
_EDGE = 4  # positions at each end of a latent that have their own mean in the fitted Gaussian
_NOISINGS = 8  # of each sentence, for the score `denoiser_loss`


def control_variants(config: Config, model: DiffusionLM) -> list[str]:
    """Name the controls that the settings ask for."""
    spares_decoder = (
        isinstance(model, FlowLM) and model.autoencoder.has_decoder and config.contextual
    )
    is_scored = {
        FROZEN_DECODER: config.tune_decoder or (config.other_decoders and spares_decoder),
        NEAREST_TOKEN: config.latent == "tokens" and config.other_decoders,
        # A fine-tuned decoder is partly a language model, so it is also scored without a denoiser.
        # Sentence vectors are half whitened, so there pure noise would repeat the Gaussian.
        PURE_NOISE: config.latent == "tokens" and (config.tune_decoder or config.gaussian_floor),
        FITTED_GAUSSIAN: config.gaussian_floor,
        PLAIN_WRITER: config.latent == "sentence" and config.plain_writer,
    }
    return [variant for variant, is_wanted in is_scored.items() if is_wanted]


def pure_noise(noise: Tensor, mask: Tensor) -> Tensor:
    """Stand in for the sampler with the noise that it would have started from."""
    return noise


def fitted_gaussian(model: DiffusionLM, corpus: Corpus) -> StandIn:
    """Stand in for the sampler with a Gaussian that is fitted to the training text's latents.

    Token latents draw each vector independently, with one full covariance. A vector's mean follows
    from its position, so that BOS and EOS are where the decoder expects them.
    """
    if isinstance(model, SentenceDiffusionLM):  # whose projection has been fitted already
        return lambda noise, mask: noise * model.variances.sqrt()
    latents = model.encode_each(random_subset(corpus.train, _GAUSSIAN_SENTENCES)["text"].tolist())
    real = length_mask([len(x) for x in latents])
    x, places = torch.cat(latents).double(), _distances_to_ends(real)[real].double()
    means = torch.linalg.pinv(places) @ x  # least squares: [places, width]
    variances, axes = torch.linalg.eigh(torch.cov((x - places @ means).T))
    root = (axes * variances.clamp(min=0).sqrt()) @ axes.T
    means, root = (part.float().to(model.device) for part in (means, root))
    return lambda noise, mask: _distances_to_ends(mask).float() @ means + noise @ root


def with_pretrained_decoder(model: Any) -> DiffusionLM:
    """Return a view of a flow model that decodes as the thesis's model does."""
    view = copy.copy(model)
    view.decode = partial(LatentDiffusionLM.decode, model)
    return view


def with_nearest_tokens(model: Any, corpus: Corpus) -> DiffusionLM:
    """Return a view of a model that writes, for each vector, the token whose mean is nearest.

    Nearness is by cosine, since sampled vectors are shorter than real ones. Such a decoder knows no
    language, so its text shows what the denoiser alone has learnt.
    """
    dataset = model.dataset(Examples(corpus.train["text"].tolist()))
    rows = np.random.default_rng(0).permutation(len(dataset.lengths))[:_PROTOTYPE_SENTENCES]
    sums = torch.zeros(model.vocabulary_size, model.width, device=model.device)
    for own, _ in micro_batches(rows, dataset.lengths, model.compute):
        batch = dataset.batch(own, model.device)
        sums.index_add_(0, batch.ids[batch.mask], batch.x[batch.mask])
    tokens = sums.any(1).nonzero()[:, 0]
    directions = F.normalize(sums[tokens])

    def decode(x: Tensor, mask: Tensor, request: object = None) -> list[str]:
        nearest = (
            tokens[(own[real] @ directions.T).argmax(1)] for own, real in zip(x, mask, strict=True)
        )
        return model.autoencoder.detokenize(ids.tolist() for ids in nearest)

    view = copy.copy(model)
    view.decode = decode
    return view


def model_scores(model: DiffusionLM, config: Config, scorer: Scorer) -> Iterator[Row]:
    """Compute the scores that need the model itself, and not only its samples."""
    match model:
        case SentenceDiffusionLM():
            yield from _denoiser_losses(model, config, scorer.corpus)
        case LatentDiffusionLM():
            if config.adapts_encoder:
                yield from _round_trips(model, config, scorer.corpus)
            if config.infill_samples and not config.is_paired:
                yield from infill_scores(model, scorer, config.infill_samples, config.sampling_seed)


def _distances_to_ends(mask: Tensor) -> Tensor:
    """Encode each position's distance from both ends, one-hot: [batch, length, 2·(_EDGE + 1)]."""
    before, after = mask.cumsum(1) - 1, mask.sum(1, keepdim=True) - mask.cumsum(1)
    return torch.cat([F.one_hot(d.clamp(0, _EDGE), _EDGE + 1) for d in (before, after)], dim=-1)


def _round_trips(model: LatentDiffusionLM, config: Config, corpus: Corpus) -> Iterator[Row]:
    """Score round trips with and without the encoder's updates, and never the decoder's."""
    subset = config.sample_sizes().largest(corpus)
    texts, progress = subset.real(corpus, "test"), Progress("Scoring round trips", 2 * subset.n)
    for variant, updates in (
        (MODEL, model.autoencoder.encoder_updates),
        (FROZEN_ENCODER, {}),
    ):
        own = model.autoencoder.reloaded(updates)
        exact, bleu = round_trip_scores(*model.round_trips(texts, own))
        yield score_row("round_trip_exact", exact, variant, subset)
        yield score_row("round_trip_bleu", bleu, variant, subset)
        yield score_row("latent_spread", spread(own.vectors(texts)).item(), variant, subset)
        progress.advance(subset.n)


def _denoiser_losses(model: SentenceDiffusionLM, config: Config, corpus: Corpus) -> Iterator[Row]:
    """Score the denoiser's squared error on unseen vectors, beside the fitted Gaussian's."""
    split = HELD_OUT if config.hold_out and corpus.held_out is not None else "test"
    subset = Subset((config.sampling_seed,), config.sample_sizes().largest(corpus, split).n)
    batch = model.encode(subset.real(corpus, split))  # with no label, since the Gaussian has none
    x, mask, labels = (
        own.repeat_interleave(_NOISINGS, 0) for own in (batch.x, batch.mask, batch.labels)
    )
    with seeded(0, x.device):
        t = torch.randint(DIFFUSION_STEPS, (len(x),), device=x.device)
        z = add_noise(x, torch.randn_like(x), model.alpha[t])
    for variant, denoiser in ((MODEL, model.denoiser), (FITTED_GAUSSIAN, gaussian_denoiser(model))):
        with torch.no_grad():
            errors = sentence_distance(estimate(denoiser, z, t, mask, labels), x, mask, "l2")
        yield score_row("denoiser_loss", errors.mean().item(), variant, subset, reference=split)


def gaussian_denoiser(model: SentenceDiffusionLM) -> VectorDenoiser:
    """Build the exact denoiser for a model's fitted Gaussian, which is an untrained one."""
    denoiser = VectorDenoiser(Shape(model.width, 1, model.null_class, dim=1, layers=1))
    denoiser.to(model.device).start_from(model.variances, model.alpha)
    return denoiser.eval()

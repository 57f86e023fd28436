"""A floor for the denoiser: the latents' means and covariance, and nothing of their order."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.diffusion import Estimator
from ldlm_core.generation.model import TextModel
from ldlm_core.latents.sentence import SentenceSpace
from ldlm_core.runtime.batching import length_mask

_EDGE = 4  # places at each end of a latent that have a mean of their own


def fitted_gaussian(model: TextModel, texts: Sequence[str]) -> TextModel:
    """The model with a Gaussian in its denoiser's place, fitted to these texts' latents.

    Each vector is drawn apart. Its mean follows from its place, so that the marks that open and
    close a sentence are where the decoder expects them; all places share one full covariance.
    """
    if isinstance(model.space, SentenceSpace):  # its projection has fitted all the training text
        spreads = model.space.projection.variances.sqrt().to(model.space.compute.device)
        return replace(model, sampler=lambda estimate_x, z, *_: z * spreads)
    latents = model.encode(texts)
    mask = length_mask([len(x) for x in latents])
    x, places = torch.cat(latents).double(), _places(mask)[mask].double()
    means = torch.linalg.pinv(places) @ x  # least squares: [places, width]
    variances, axes = torch.linalg.eigh(torch.cov((x - places @ means).T))
    root = (axes * variances.clamp(min=0).sqrt()) @ axes.T
    means, root = (part.float().to(model.space.compute.device) for part in (means, root))

    def draw(estimate_x: Estimator, z: Tensor, *_: object) -> Tensor:
        return _places(z.ne(0).any(-1)).float() @ means + z @ root  # noise is zero where padded

    return replace(model, sampler=draw)


def _places(mask: Tensor) -> Tensor:
    """[batch, length, 2·(_EDGE + 1)]: each vector's distance from either end, one-hot."""
    before, after = mask.cumsum(1) - 1, mask.sum(1, keepdim=True) - mask.cumsum(1)
    return torch.cat([F.one_hot(d.clamp(0, _EDGE), _EDGE + 1) for d in (before, after)], dim=-1)

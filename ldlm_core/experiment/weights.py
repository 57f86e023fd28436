"""A run's weights: all that generation needs beside the pretrained model, and the way back."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ldlm_core.config import Config
from ldlm_core.experiment.parts import find_sampler, new_diffusion
from ldlm_core.experiment.records import DECODER, WEIGHTS
from ldlm_core.generation.model import TextModel
from ldlm_core.latents.space import LatentSpace, Normaliser
from ldlm_core.runtime import plugins
from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.tensor_files import Stored, read_tensors
from ldlm_core.training.finetune import Updates, prefixed, under

_DENOISER, _ENCODER = "denoiser.", "encoder_update."


def model_tensors(
    denoiser: Mapping[str, Tensor],
    normaliser: Normaliser,
    lengths: Rows,
    encoder: Updates | None = None,
) -> dict[str, Tensor]:
    return {
        **prefixed(_DENOISER, denoiser),
        **prefixed(_ENCODER, encoder or {}),
        "latent_mean": normaliser.mean,
        "latent_std": normaliser.std,
        "length_counts": torch.from_numpy(np.bincount(lengths)),
    }


def denoiser_weights(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return under(_DENOISER, tensors)


def encoder_updates(tensors: Mapping[str, Tensor]) -> Updates:
    """What training changed in the latent space: an adapted encoder, or a projection and writer."""
    return under(_ENCODER, tensors)


def text_model(
    config: Config, labels: Sequence[str], tensors: Mapping[str, Tensor], space: LatentSpace
) -> TextModel:
    compute, diffusion = space.compute, new_diffusion(config, space, len(labels))
    denoiser = diffusion.denoiser
    with plugins.blaming("denoiser", config.denoiser):  # a user's may have been edited since
        denoiser.load_state_dict(denoiser_weights(tensors))
    # A user's denoiser samples in fp32, unless it says that it can follow its weights' precision.
    dtype = compute.dtype if getattr(denoiser, "casts_inputs", False) else None
    compute.place(denoiser, dtype).eval().requires_grad_(False)
    normaliser = Normaliser(tensors["latent_mean"], tensors["latent_std"]).to(compute.device)
    counts = tensors["length_counts"].numpy()
    return TextModel(space, normaliser, counts, tuple(labels), diffusion, find_sampler(config))


def read_decoder(scoring: Path) -> Stored:
    """The tuned decoder's updates, and the record of their training."""
    return read_tensors(scoring / DECODER, "Restore it, or delete its folder to rescore")


def read_weights(folder: Path) -> Stored:
    """The model's tensors, and the record of its training."""
    return read_tensors(folder / WEIGHTS, "Restore it, or delete it to train again")

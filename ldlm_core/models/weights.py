"""Tell a model's own weights from the pretrained ones, and store and load them by name."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ldlm_core.errors import InputError
from ldlm_core.models.finetune import prefixed
from ldlm_core.models.pretrained import Frozen

UPDATES = "encoder_update."  # the prefix of the pretrained models' updates among stored tensors
# A weights file has other names than the model for these buffers.
_STORED_NAMES = {
    "normaliser.mean": "latent_mean",
    "normaliser.std": "latent_std",
    "lengths.counts": "length_counts",
}


def own_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return a model's weights and buffers by name, apart from those of its pretrained models."""
    frozen = tuple(f"{name}." for name, own in model.named_modules() if isinstance(own, Frozen))
    tensors = model.state_dict(keep_vars=True).items()
    return {name: tensor for name, tensor in tensors if not name.startswith(frozen)}


def own_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return what `fit` trains: the denoiser's weights, and any that a subclass adds."""
    names: dict[nn.Parameter, str] = {}
    for name, tensor in own_tensors(model).items():
        if isinstance(tensor, nn.Parameter):
            names.setdefault(tensor, name)  # a tied weight counts once
    return {name: weight for weight, name in names.items()}


def stored_tensors(model: Any) -> dict[str, Tensor]:
    """Gather all that generation needs beside the pretrained models."""
    own = {_STORED_NAMES.get(name, name): tensor for name, tensor in own_tensors(model).items()}
    return own | prefixed(UPDATES, model.parts.updates)


def load_tensors(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Give a model its own tensors, from the result of `stored_tensors`."""
    for name, own in own_tensors(model).items():
        stored = tensors.get(_STORED_NAMES.get(name, name))
        # A buffer, or a weight that starts empty, takes its shape from the corpus.
        is_fixed = isinstance(own, nn.Parameter) and own.numel()
        if stored is None or (is_fixed and stored.shape != own.shape):
            raise InputError(
                f"The stored weights don't fit this {type(model).__name__}: they have no {name} "
                f"of the shape {list(own.shape)}. Use the code that they were trained with."
            )
        own.data = stored.detach().to(own.device, copy=True)

"""What training changed in a pretrained model, in the form that run folders store.

A tensor under a weight's name replaces that weight. A pair under `<weight>.lora_a` [rank, inputs]
and `<weight>.lora_b` [outputs, rank] adds B·A to it. The form is our own so that stored runs
don't depend on peft's.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

Updates = Mapping[str, Tensor]
LORA_A, LORA_B = ".lora_a", ".lora_b"


@torch.no_grad()
def merge(model: nn.Module, updates: Updates) -> None:
    """Fold the updates into an fp32 model, which then costs no more to run than before."""
    for name, tensor in updates.items():
        if name.endswith(LORA_A):
            weight = name.removesuffix(LORA_A)
            model.get_parameter(weight).addmm_(updates[weight + LORA_B], tensor)
        elif not name.endswith(LORA_B):
            model.get_parameter(name).copy_(tensor)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}

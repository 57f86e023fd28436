"""fp32 linear layers through oneDNN, for CPUs on which PyTorch's default library is slow.

PyTorch sends an fp32 matrix product to Intel's MKL, which leaves an AMD CPU half idle, and a
convolution to oneDNN, which doesn't. A 1 × 1 convolution is the same product: it needs no private
operator and no second copy of the weights.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FEWEST_TOKENS = 256  # below, rearranging the weights for oneDNN costs more than it saves


def is_faster(device: torch.device) -> bool:
    """By vendor, not by a timing, so that one machine always rounds in the same way."""
    name = str(torch.cpu.get_capabilities().get("cpu_name"))
    return device.type == "cpu" and "AMD" in name and torch.backends.mkldnn.is_available()


def reroute(model: nn.Module) -> None:
    """In place. The model keeps its classes, weights and their names."""
    for layer in model.modules():
        # GPT-2's Conv1D is a linear layer that stores its weight transposed.
        if type(layer) is nn.Linear or type(layer).__name__ == "Conv1D":
            vars(layer)["forward"] = partial(_forward, layer)


def _forward(layer: Any, x: Tensor) -> Tensor:
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    # Without AVX-512, oneDNN takes three times as long over a weight's gradient.
    learning = torch.is_grad_enabled() and layer.weight.requires_grad
    if learning or not in_fp32 or x.shape[:-1].numel() < _FEWEST_TOKENS:
        return type(layer).forward(layer, x)
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)  # [1, in, tokens, 1]: a view
    product = F.conv2d(image, weight[:, :, None, None], layer.bias)
    return product.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)

"""fp32 linear layers through oneDNN, for CPUs on which PyTorch's default library is slow.

PyTorch sends an fp32 matrix product to Intel's MKL, which can leave an AMD CPU half idle, and a
convolution to oneDNN, which doesn't. A 1 × 1 convolution is the same product: it needs no private
operator and no second copy of the weights.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FEWEST_TOKENS = 256  # below, rearranging the weights for oneDNN costs more than it saves
_FEW_TOKENS = range(2, 17)  # where MKL is twice as fast with the weight on the left
_ALIGNMENT = 64  # bytes
# Without it, MKL is as fast on a repeated shape, and twice as fast on GPT-2's changing ones.
_HAS_AVX512 = bool(torch.cpu.get_capabilities().get("avx512_f"))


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
    for weight in model.parameters():
        # A weight mapped from its file may start at any byte, which slows a small product.
        if weight.data_ptr() % _ALIGNMENT:
            weight.data = weight.data.clone()


def _forward(layer: Any, x: Tensor) -> Tensor:
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    # oneDNN can take three times as long over a weight's gradient.
    learning = torch.is_grad_enabled() and layer.weight.requires_grad
    tokens = x.shape[:-1].numel()
    few = tokens in _FEW_TOKENS and isinstance(layer, nn.Linear)
    many = tokens >= _FEWEST_TOKENS and _HAS_AVX512
    if learning or not in_fp32 or not (few or many):
        return type(layer).forward(layer, x)
    if few:  # as when a few sentences are decoded
        product = (layer.weight @ x.reshape(tokens, -1).T).T.contiguous().view(*x.shape[:-1], -1)
        return product if layer.bias is None else product + layer.bias
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)  # [1, in, tokens, 1]: a view
    # Dilation does nothing to one pixel, but without it a single thread would go back to MKL.
    product = F.conv2d(image, weight[:, :, None, None], layer.bias, dilation=(1, 2))
    return product.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)

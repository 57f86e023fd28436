"""The Muon optimiser (Jordan et al., 2024), which steps along the orthogonalised momentum.

PyTorch's own always iterates in bf16, which a CPU without it emulates many times more slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5


class Muon(torch.optim.Optimizer):
    """Muon trains matrices. Its updates have AdamW's size, and so its rates (Liu et al., 2025)."""

    def __init__(self, groups: Iterable[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                update = orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).to(self._dtype))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update * (group["lr"] * 0.2 * max(weight.shape) ** 0.5))


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push a matrix's singular values towards 1, by Newton–Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _QUINTIC
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

"""The sentence space: how a vector z of any size becomes a bias z′ on a model's state.

Subramani, Bowman and Cho (2019), with d* the size of that state:

    z′ = Wz                    if dim z ≤ d*
    z′ = softmax(hᵀZ)Zᵀ        if dim z > d*, where Z is z as d* × k
"""

import torch
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.runtime.device import derive_seed

START_SD = 0.1  # not zero: attention could never tell equal columns apart
_START, _PROJECTION = range(2)  # keeps the two seeds' streams apart


class Space:
    def __init__(
        self, state_size: int, dimension: int | None, projection_seed: int, device: torch.device
    ) -> None:
        self.dimension = checked_dimension(dimension, state_size)
        self._state_size, self._device = state_size, device
        # At d* itself, an orthogonal W would only change the basis.
        self._projection = None
        if self.dimension < state_size:
            self._projection = _projection(self.dimension, state_size, projection_seed).to(device)

    def start(self, seed: int) -> Tensor:
        """[dimension]. Every sentence starts here, so none depends on its place in a batch."""
        random = torch.Generator().manual_seed(derive_seed(_START, seed))
        return START_SD * torch.randn(self.dimension, generator=random).to(self._device)

    def columns(self, z: Tensor) -> Tensor:
        """[batch, dimension] → [batch, k, d*]: the columns of Z, or Wz as the only one."""
        projected = z if self._projection is None else z @ self._projection
        return projected.view(len(z), -1, self._state_size)


def biased(states: Tensor, columns: Tensor) -> Tensor:
    """h + z′, for states [batch, positions, d*] and `Space.columns`."""
    if columns.shape[1] == 1:
        return states + columns
    return states + (states @ columns.mT).softmax(-1) @ columns


def checked_dimension(dimension: int | None, state_size: int) -> int:
    if dimension and dimension > state_size and dimension % state_size:
        below = dimension - dimension % state_size
        raise InputError(
            f"dimension={dimension} can't be used. Above the model's own {state_size} it must be "
            f"a multiple of that: use {below} or {below + state_size}."
        )
    return dimension or state_size


def _projection(dimension: int, state_size: int, seed: int) -> Tensor:
    """Wᵀ: a random subspace, scaled so that z′ has z's spread and one rate suits every size."""
    random = torch.Generator().manual_seed(derive_seed(_PROJECTION, seed))
    gain = (state_size / dimension) ** 0.5
    return torch.nn.init.orthogonal_(torch.empty(dimension, state_size), gain, random)

"""What recovery needs of a frozen language model."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from ldlm_core.runtime.device import Compute

Tokens = list[int]
UNKNOWN = -1  # stands for text that a vocabulary lacks. No model writes it, so it never matches


class Decoder(Protocol):
    """`columns` are those of `Space.columns`. A sentence's tokens close with the end mark."""

    compute: Compute
    head: nn.Linear  # from a last state to logits
    state_size: int  # d*
    positions: int  # the most tokens that it can read
    start: int
    end: int
    spare_padding: int  # tokens of padding that cost about as much as one more batch

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]: ...

    def detokenize(self, sentences: Sequence[Tokens]) -> list[str]: ...

    def prepare(self, ids: Tensor) -> Tensor:
        """Input ids [batch, length] → the work that doesn't depend on z, [batch, length, width]."""

    def read(self, prepared: Tensor, columns: Tensor) -> Tensor:
        """The last states [batch, length, width] under teacher forcing."""

    def step(self, ids: Tensor, columns: Tensor, memory: Any) -> tuple[Tensor, Any]:
        """One more token [batch] → the last state [batch, width] and the memory, at first None."""

    def select(self, memory: Any, rows: Tensor) -> Any:
        """The memory of these rows. The old one may be spent."""

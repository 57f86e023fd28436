"""The networks that estimate a clean latent. They know tensors, not text or files."""

from collections.abc import Callable

from torch import nn

from ldlm_core.denoisers.compact import CompactDenoiser
from ldlm_core.denoisers.shape import Shape
from ldlm_core.denoisers.thesis import ThesisDenoiser
from ldlm_core.denoisers.vector import VectorDenoiser

# Each makes a `diffusion.process.Denoiser`.
DENOISERS: dict[str, Callable[[Shape], nn.Module]] = {
    "thesis": ThesisDenoiser,
    "compact": CompactDenoiser,
    "vector": VectorDenoiser,
}

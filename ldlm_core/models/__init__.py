"""Latent diffusion language models, as a plain PyTorch library.

    model = LatentDiffusionLM.from_encoder("facebook/bart-base", texts, dim=256, layers=4)
    fit(model, texts, steps=2000, learning_rate=1e-3)
    model.generate(5, seed=0)
    model.save_pretrained("my-model")

Five files hold the method of Dolman (2023). Read them in this order:

    latent_diffusion.py  the model, with the methods that a subclass replaces, such as the loss
    diffusion.py         noise schedules, self-conditioning, DDIM and guidance
    denoisers.py         the transformer
    autoencoder.py       BART or T5, and the normaliser
    training.py          `fit`, with the optimiser and the moving average

`base.py` has `from_encoder`, `generate` and saving, and `settings.py` has their keywords.
`flow.py` is a subclass of that model, and `sentence/` and `words/` hold two others. This folder
needs only torch, transformers, peft and safetensors, and imports nothing else of the package but
its errors.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ldlm_core.models.adaptation import Adaptation
    from ldlm_core.models.autoencoder import Normaliser
    from ldlm_core.models.diffusion import Batch, add_noise, sentence_distance
    from ldlm_core.models.examples import Examples
    from ldlm_core.models.flow import FlowLM
    from ldlm_core.models.latent_diffusion import LatentDiffusionLM
    from ldlm_core.models.loop import Checkpoint
    from ldlm_core.models.sentence.model import SentenceDiffusionLM
    from ldlm_core.models.token_head import TokenHead
    from ldlm_core.models.training import fit
    from ldlm_core.models.words.model import WordDiffusionLM

__all__ = [
    "Adaptation",
    "Batch",
    "Checkpoint",
    "Examples",
    "FlowLM",
    "LatentDiffusionLM",
    "Normaliser",
    "SentenceDiffusionLM",
    "TokenHead",
    "WordDiffusionLM",
    "add_noise",
    "fit",
    "sentence_distance",
]

# Imported on first use, so that the modules here which need no torch can be read without it.
_HOMES = {
    "Adaptation": "adaptation",
    "Batch": "diffusion",
    "Checkpoint": "loop",
    "Examples": "examples",
    "FlowLM": "flow",
    "LatentDiffusionLM": "latent_diffusion",
    "Normaliser": "autoencoder",
    "SentenceDiffusionLM": "sentence.model",
    "TokenHead": "token_head",
    "WordDiffusionLM": "words.model",
    "add_noise": "diffusion",
    "fit": "training",
    "sentence_distance": "diffusion",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})

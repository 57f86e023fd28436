"""Generation that starts from given text: infilling, rewriting and interpolation."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ldlm_core.batching import Rows, pad_tokens
from ldlm_core.config import DIFFUSION_STEPS, Config
from ldlm_core.data.corpus import collapse_spaces
from ldlm_core.diffusion.noise import SentenceNoise
from ldlm_core.diffusion.sampling import Condition, ddim, estimator, holding, renoise_and_refine
from ldlm_core.errors import InputError, require_count, require_share
from ldlm_core.generation import TextModel, sentence_seeds
from ldlm_core.hardware import send
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.template import GAP, Template

GAP_SLACK = 4
STRENGTH = 0.5


def infill(
    model: TextModel,
    templates: Sequence[str],
    condition: Condition,
    seed: int,
    config: Config,
    length: int | None = None,
    constrained: bool = True,
) -> list[str]:
    """One sentence for each template. The given tokens' latents are held while the rest is
    denoised. Without `constrained`, nothing else makes the decoder write them."""
    seeds = sentence_seeds(seed, len(templates))
    laid_out = [_lay_out(model, *pair, length) for pair in zip(templates, seeds, strict=True)]
    filled = [template.tokens(model.autoencoder.filler) for template in laid_out]

    def sample(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
        x = model.encode([filled[row][0] for row in rows])
        given = send(pad_tokens([filled[row][1] for row in rows])[0].bool(), x.device)
        estimate_x = holding(estimator(model.denoiser, mask, condition), x, given)
        return ddim(estimate_x, noise, model.denoiser.alpha, config.sampling_steps)

    lengths = np.array([len(ids) for ids, _ in filled])
    return model.write(seeds, lengths, sample, config, laid_out if constrained else ())


def rewrite(
    model: TextModel,
    text: str,
    n: int,
    strength: float,
    condition: Condition,
    seed: int,
    config: Config,
) -> list[str]:
    """Noise the sentence's latent part of the way, and denoise it (Meng et al., 2022)."""
    require_share("strength", strength)
    x = model.encode([sentence_tokens(model.autoencoder, "text", text)])
    return _vary(model, x, sentence_seeds(seed, n), strength, condition, config)


def interpolate(
    model: TextModel,
    ends: tuple[str, str],
    n: int,
    strength: float,
    condition: Condition,
    seed: int,
    config: Config,
) -> list[str]:
    """n sentences from the first end to the second. A blend of two latents is no sentence's, so
    it is rewritten: at `strength` half way, and not at all at the ends."""
    require_share("strength", strength)
    require_count("n", n, least=2)
    start, end = (
        model.encode([sentence_tokens(model.autoencoder, name, text)])
        for name, text in zip(("start", "end"), ends, strict=True)
    )
    texts = []
    for share in np.linspace(0, 1, n).tolist():
        length = round((1 - share) * start.shape[1] + share * end.shape[1])
        blend = _stretched(start, length).lerp(_stretched(end, length), share)
        own_strength = strength * math.sqrt(4 * share * (1 - share))
        texts += _vary(model, blend, sentence_seeds(seed, 1), own_strength, condition, config)
    return texts


def sentence_tokens(autoencoder: Autoencoder, name: str, text: object) -> list[int]:
    """A user's sentence, whole: it is refused rather than cut."""
    ids = autoencoder.tokenizer(_sentence(name, text), verbose=False)["input_ids"]
    _require_fit(name, len(ids), autoencoder)
    return ids


def template_pieces(autoencoder: Autoencoder, template: object) -> list[list[int]]:
    """The tokens before, between and after a template's gaps."""
    tokenizer, stripped = autoencoder.tokenizer, [text.rstrip() for text in _given(template)]
    pieces = tokenizer(stripped, add_special_tokens=False, verbose=False)["input_ids"]
    *start, end = tokenizer("")["input_ids"]
    pieces[0], pieces[-1] = start + pieces[0], [*pieces[-1], end]
    _require_fit("template", shortest(pieces), autoencoder)
    return pieces


def _given(template: object) -> list[str]:
    first, *later = GAP.split(_sentence("template", template))
    if not later:
        raise InputError(
            f"template={template!r} has no gap. Mark each with three underscores, as in "
            "'The film is ___ but ___.'"
        )
    return [first, *(text for text in later[:-1] if text.strip()), later[-1]]  # joins "___ ___"


def _lay_out(model: TextModel, template: str, seed: int, length: int | None) -> Template:
    """Draw a length as for any sentence, and share what the given tokens leave among the gaps."""
    pieces = template_pieces(model.autoencoder, template)
    count, least = len(pieces) - 1, shortest(pieces)
    (total,) = model.draw_lengths([seed], length, least).tolist()
    extra = np.random.default_rng([seed, 1]).multinomial(total - least, [1 / count] * count)
    slack = min(GAP_SLACK, (model.autoencoder.max_length - total) // count)
    spaced = [gap for gap, before in enumerate(_given(template)[:-1]) if before.endswith(" ")]
    return Template(pieces, (1 + extra).tolist(), slack, spaced)


def shortest(pieces: Sequence[Sequence[int]]) -> int:
    return sum(map(len, pieces)) + len(pieces) - 1


def _vary(
    model: TextModel,
    x: Tensor,
    seeds: Sequence[int],
    strength: float,
    condition: Condition,
    config: Config,
) -> list[str]:
    """A rewriting of x [1, length, width] for each seed."""
    top, steps = round(strength * DIFFUSION_STEPS), math.ceil(strength * config.sampling_steps)

    def sample(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
        copies, denoiser = x.expand(len(rows), -1, -1), model.denoiser
        if not top:
            return copies
        estimate_x = estimator(denoiser, mask, condition)
        times = np.linspace(top - 1, 0, steps, endpoint=False).astype(int).tolist()
        return renoise_and_refine(estimate_x, copies, noise, denoiser.alpha, times)

    return model.write(seeds, np.full(len(seeds), x.shape[1]), sample, config)


def _stretched(x: Tensor, length: int) -> Tensor:
    """[1, length, width]: tokens are repeated or skipped evenly, and the two ends stay."""
    return x[:, torch.linspace(0, x.shape[1] - 1, length).round().long()]


def _sentence(name: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{name}={text!r} can't be used. Give one sentence, as a string.")
    return collapse_spaces(text)


def _require_fit(name: str, tokens: int, autoencoder: Autoencoder) -> None:
    if tokens > autoencoder.max_length:
        raise InputError(
            f"{name} takes {tokens} tokens, and this model's limit is {autoencoder.max_length}. "
            "Shorten it, or train with a larger max_length."
        )

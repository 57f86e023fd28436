"""Filling the gaps of a template. It needs a latent with a vector for each token."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from ldlm_core.diffusion import Condition, SentenceNoise, estimator, holding, sampling_times
from ldlm_core.errors import InputError
from ldlm_core.generation.conditions import one_sentence, require_fit
from ldlm_core.generation.constraints import GAP, Template
from ldlm_core.generation.model import Sampling, TextModel, sentence_seeds
from ldlm_core.latents.space import LatentSpace
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime.batching import Rows, pad_tokens
from ldlm_core.runtime.device import send

GAP_SLACK = 4


def infill(
    model: TextModel,
    templates: Sequence[str],
    condition: Condition,
    seed: int,
    sampling: Sampling,
    length: int | None = None,
    constrained: bool = True,
) -> list[str]:
    """One sentence for each template. The given tokens' latents are held while the rest is
    denoised. Without `constrained`, nothing else makes the decoder write them."""
    space, seeds = token_space(model.space), sentence_seeds(seed, len(templates))
    laid_out = [
        _lay_out(model, space, *pair, length) for pair in zip(templates, seeds, strict=True)
    ]
    filled = [template.tokens(space.filler) for template in laid_out]

    def source(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
        x = model.normaliser.normalise(space.encode_ids([filled[row][0] for row in rows])[0])
        given = send(pad_tokens([filled[row][1] for row in rows])[0].bool(), x.device)
        estimate_x = holding(estimator(model.diffusion, mask, condition), x, given)
        return model.sample(estimate_x, noise, sampling_times(sampling.sampling_steps))

    def keeping(rows: Rows) -> Callable[..., list[str]]:
        return partial(space.decode, templates=[laid_out[row] for row in rows])

    lengths = np.array([len(ids) for ids, _ in filled])
    return model.write(seeds, lengths, source, sampling.strategy, keeping if constrained else None)


def token_space(space: LatentSpace) -> TokenSpace:
    if not isinstance(space, TokenSpace):
        raise InputError(
            "Infilling needs a latent with a vector for each token, and this model has one for "
            "the sentence. Use generate with prompt or keywords."
        )
    return space


def template_pieces(space: TokenSpace, template: object) -> list[list[int]]:
    """The tokens before, between and after a template's gaps."""
    tokenizer, stripped = space.tokenizer, [text.rstrip() for text in _given(template)]
    pieces = tokenizer(stripped, add_special_tokens=False, verbose=False)["input_ids"]
    pieces[0], pieces[-1] = space.start_marks + pieces[0], pieces[-1] + space.end_marks
    require_fit("template", shortest(pieces), space.max_length)
    for given, kept in zip(stripped, space.detokenize(pieces), strict=True):
        if "".join(given.split()) != "".join(kept.split()):
            raise InputError(
                f"template can't be kept exactly: this model's tokenizer turns {given.strip()!r} "
                f"into {kept!r}. Spell it another way, or train with an encoder such as bart_base."
            )
    return pieces


def _given(template: object) -> list[str]:
    first, *later = GAP.split(one_sentence("template", template))
    if not later:
        raise InputError(
            f"template={template!r} has no gap. Mark each with three underscores, as in "
            "'The film is ___ but ___.'"
        )
    return [first, *(text for text in later[:-1] if text.strip()), later[-1]]  # joins "___ ___"


def _lay_out(
    model: TextModel, space: TokenSpace, template: str, seed: int, length: int | None
) -> Template:
    """Draw a length as for any sentence, and share what the given tokens leave among the gaps."""
    pieces = template_pieces(space, template)
    count, least = len(pieces) - 1, shortest(pieces)
    (total,) = model.draw_lengths([seed], length, least).tolist()
    extra = np.random.default_rng([seed, 1]).multinomial(total - least, [1 / count] * count)
    slack = min(GAP_SLACK, (space.max_length - total) // count)
    spaced = [gap for gap, before in enumerate(_given(template)[:-1]) if before.endswith(" ")]
    return Template(pieces, (1 + extra).tolist(), slack, spaced)


def shortest(pieces: Sequence[Sequence[int]]) -> int:
    return sum(map(len, pieces)) + len(pieces) - 1

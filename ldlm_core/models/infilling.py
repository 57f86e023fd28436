"""Lay a template with gaps out as tokens, so that a latent can be inpainted around its words."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.batching import pad_tokens
from ldlm_core.models.checks import require_fit
from ldlm_core.models.constraints import GAP, Template, around_gaps
from ldlm_core.models.device import send

_GAP_SLACK = 4  # tokens that the decoder may write in a gap beyond the latent's own


def template_of(prompt: str, keywords: Sequence[str]) -> str:
    """Make the template of a sentence that continues a prompt, and has the keywords in order."""
    if any(map(GAP.search, (prompt, *keywords))):
        raise InputError("prompt and keywords can't hold a gap (___). Use infill for gaps.")
    return " ___ ".join([prompt, *keywords, ""]).strip()


def lay_out_template(
    autoencoder: Autoencoder, template: str, seed: int, draw_length: Callable[[int], int]
) -> Template:
    """Divide among the gaps what the given tokens leave of `draw_length(the least that fits)`."""
    texts, longest = around_gaps(template), autoencoder.max_length
    pieces, gaps = _pieces(autoencoder, texts), len(texts) - 1
    least = sum(map(len, pieces)) + gaps
    require_fit("template", least, longest)
    total = draw_length(least)
    extra = np.random.default_rng([seed, 1]).multinomial(total - least, [1 / gaps] * gaps)
    spaced = [gap for gap, before in enumerate(texts[:-1]) if before.endswith(" ")]
    return Template(
        pieces, (1 + extra).tolist(), min(_GAP_SLACK, (longest - total) // gaps), spaced
    )


def encode_templates(
    autoencoder: Autoencoder, layouts: Sequence[Template]
) -> tuple[Tensor, Tensor]:
    """Encode templates with mask tokens in their gaps. Also returns which positions are given."""
    tokenizer, device = autoencoder.tokenizer, autoencoder.model.device
    filler = tokenizer.unk_token_id if tokenizer.mask_token_id is None else tokenizer.mask_token_id
    ids, given = zip(*(layout.tokens(filler) for layout in layouts), strict=True)
    latents = autoencoder.encode(*(send(own, device) for own in pad_tokens(ids)))
    return latents, send(pad_tokens(given)[0].bool(), device)


def spaced_as_given(template: str, text: str) -> str:
    """Give a filled template's own words their spacing back, which decoding may have changed."""
    pieces, at = [piece.rstrip() for piece in around_gaps(template)], 0
    for piece in filter(None, pieces):
        anyhow = r"\s*" + r"\s*".join(map(re.escape, "".join(piece.split())))
        found = list(re.finditer(anyhow, text[at:]))
        if found:  # the last piece ends the text, though a gap may have the same words
            start, end = (at + own for own in found[-(piece is pieces[-1])].span())
            if piece is pieces[0] or piece is pieces[-1] or piece not in text[at:]:
                text, end = text[:start] + piece + text[end:], start + len(piece)
            at = end
    return text.strip()


def _pieces(autoencoder: Autoencoder, texts: Sequence[str]) -> list[list[int]]:
    """Tokenise the texts around a template's gaps, and refuse any that would be misspelt."""
    texts = [text.rstrip() for text in texts]
    pieces = autoencoder.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    pieces[0], pieces[-1] = autoencoder.opening + pieces[0], pieces[-1] + autoencoder.closing
    for given, kept in zip(texts, autoencoder.detokenize(pieces), strict=True):
        if "".join(given.split()) != "".join(kept.split()):
            raise InputError(
                "template can't be kept exactly: this model's tokenizer turns "
                f"{given.strip()!r} into {kept!r}. Spell it another way, or train with an "
                "encoder such as bart_base."
            )
    return pieces

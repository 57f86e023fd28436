"""A short trial of the encoder-decoder on the corpus, which refuses a misfit before training."""

from dataclasses import replace

import torch

from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.data.text import quoted
from ldlm_core.errors import InputError, first_line
from ldlm_core.generation.decoding import STRATEGIES
from ldlm_core.latents.round_trips import share_lost
from ldlm_core.latents.space import LatentSpace
from ldlm_core.runtime.progress import log

_SENTENCES = 1000
_NOTICED, _REFUSED = 0.01, 0.5  # shares of the text that are lost


def check_space(space: LatentSpace, corpus: Corpus, decoding: str) -> None:
    texts = random_subset(corpus.train, _SENTENCES)["text"].tolist()
    if (lost := share_lost(space, texts)) > _NOTICED:
        worst = max(texts[:100], key=lambda text: share_lost(space, [text]))
        finding = (
            f"The encoder's tokenizer loses {lost:.0%} of the corpus's letters: it reads "
            f"{quoted([worst])} as {quoted(space.as_held([worst]))}. bart_base can spell any text."
        )
        if lost > _REFUSED:
            raise InputError(f"{finding} Use it, or an encoder made for this language.")
        log.warning(finding)
    try:
        with torch.no_grad():
            latents, mask = space.encode([min(texts, key=len)])
            space.decode(latents, mask, replace(STRATEGIES[decoding], slack=0), seeds=[0])
    except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"This encoder can't take a sentence to its latent and back ({first_line(error)}). "
            "Check that its tokenizer is its own and that its config has a decoder_start_token_id, "
            "or use one such as bart_base."
        ) from error

"""Both directions joined: text → z → text, and how much came back."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ldlm_core.data.corpus import checked_texts
from ldlm_core.errors import InputError
from ldlm_core.recovery import beam_search, matches, vector_search
from ldlm_core.recovery.likelihood import Likelihood
from ldlm_core.recovery.options import Search
from ldlm_core.recovery.sentence_space import Space
from ldlm_core.recovery.steerable import UNKNOWN, Decoder, Tokens
from ldlm_core.recovery.transformer import TransformerDecoder
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import find_model
from ldlm_core.runtime.progress import log

SENTENCES_AT_ONCE = 512  # bounds the memory that prepared states and Adam's moments take


def recover(
    texts: Iterable[str], model: str = "gpt2", *, device: str = "auto", **settings: object
) -> pd.DataFrame:
    """Find for each text a vector from which a frozen language model writes it, and decode that.

    `model` is a causal transformer's short name, Hub id or folder. `settings` are those of
    `Search`, such as `layer`, `dimension` and `steps`. The result has a row for each text: `text`,
    `recovered`, `exact_match` and `prefix_match` (0 to 1) and `bleu` (0 to 100). A text came back
    whole if and only if its `exact_match` is 1.
    """
    # In fp32: bf16 would round away the margin by which a sentence is solved.
    texts, search, compute = checked_texts(texts), Search(**settings), Compute.choose(device)
    decoder = TransformerDecoder(find_model("model", str(model)), search.layer, compute)
    table = SentenceCodec(decoder, search).round_trips(texts)
    if missed := int((table["exact_match"] < 1).sum()):
        log.warning(
            "%d of %d sentences were not recovered exactly. Try more steps, a larger dimension "
            "or another layer.",
            missed,
            len(table),
        )
    return table[["text", "recovered", "exact_match", "prefix_match", "bleu"]]


class SentenceCodec:
    """A frozen language model, used as an autoencoder whose encoder is an optimiser."""

    def __init__(self, decoder: Decoder, search: Search) -> None:
        self.decoder, self._search = decoder, search
        self.max_tokens = min(search.max_tokens, decoder.positions - 1)
        device = decoder.compute.device
        self.space = Space(decoder.state_size, search.dimension, search.projection_seed, device)

    def encode(self, texts: Sequence[str]) -> vector_search.Estimates:
        sentences, start = self._tokenize(texts), self.space.start(self._search.seed)
        parts = []
        for first in range(0, len(sentences), SENTENCES_AT_ONCE):
            own = sentences[first : first + SENTENCES_AT_ONCE]
            likelihood = Likelihood(self.decoder, self.space, own, self._search.beams)
            parts.append(vector_search.estimate(likelihood, start, self._search))
        return vector_search.Estimates(
            torch.cat([part.vectors for part in parts]),
            np.concatenate([part.evaluations for part in parts]),
        )

    def decode(self, vectors: Tensor) -> list[Tokens]:
        columns = self.space.columns(vectors)
        return beam_search.decode(self.decoder, columns, self._search.beams, self.max_tokens)

    def compare(self, texts: Sequence[str], decoded: Sequence[Tokens]) -> pd.DataFrame:
        originals, recovered = self.decoder.tokenize(texts), self.decoder.detokenize(decoded)
        return pd.DataFrame(
            {
                "text": texts,
                "recovered": recovered,
                "tokens": [len(tokens) - 1 for tokens in originals],
                "exact_match": map(matches.exact_match, originals, decoded),
                "prefix_match": map(matches.prefix_match, originals, decoded),
                "bleu": map(matches.bleu, texts, recovered),
            }
        )

    def round_trips(self, texts: Sequence[str]) -> pd.DataFrame:
        estimates = self.encode(texts)
        table = self.compare(texts, self.decode(estimates.vectors))
        return table.assign(evaluations=estimates.evaluations)

    def _tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        sentences = self.decoder.tokenize(texts)
        for number, tokens in enumerate(sentences):
            if len(tokens) - 1 > self.max_tokens:
                raise InputError(
                    f"texts[{number}] has {len(tokens) - 1} tokens, and the limit is "
                    f"{self.max_tokens}. Split it, or raise max_tokens as far as the model reads."
                )
        if unspelt := sum(UNKNOWN in tokens for tokens in sentences):
            log.warning("%d sentences hold text that the model's vocabulary lacks.", unspelt)
        return sentences

"""This module encodes texts as vectors z, decodes them again, and scores the reconstruction."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import sacrebleu
import torch
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.models.checks import checked_texts
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.progress import log
from ldlm_core.study.recovery.decoders import (
    UNKNOWN,
    BiasSpace,
    Decoder,
    Tokens,
    TransformerDecoder,
)
from ldlm_core.study.recovery.search import Estimates, Likelihood, Search, beam_search, find_vectors

SENTENCES_AT_ONCE = 512  # bounds the memory that prepared states and Adam's moments take


def recover(
    texts: Iterable[str], model: str = "gpt2", *, device: str = "auto", **settings: object
) -> pd.DataFrame:
    """Find for each text a vector from which a frozen language model writes it, and decode that.

    `model` is a causal transformer's short name, Hub id or folder. `settings` are those of
    `Search`, such as `layer`, `dimension` and `steps`. The result has a row for each text: `text`,
    `recovered`, `exact_match` and `prefix_match` (0 to 1) and `bleu` (0 to 100). A text was
    recovered exactly if and only if its `exact_match` is 1.
    """
    # We compute in fp32, since bf16 would round away the margin by which a sentence is solved.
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
    """This autoencoder's decoder is a frozen language model, and its encoder is an optimiser."""

    def __init__(self, decoder: Decoder, search: Search) -> None:
        if search.beams > 1 and not decoder.has_exact_logits:
            raise InputError(
                f"beams={search.beams} can't be used: this model scales or caps its logits, and "
                "the search would rank sentences by other probabilities than its own. Use beams=1."
            )
        self.decoder, self._search = decoder, search
        self.max_tokens = min(search.max_tokens, decoder.positions - 1)
        device = decoder.compute.device
        self.space = BiasSpace(decoder.state_size, search.dimension, search.projection_seed, device)

    def encode(self, texts: Sequence[str]) -> Estimates:
        """Find a vector for each text."""
        sentences, start = self._tokenize(texts), self.space.start(self._search.seed)
        parts = []
        for first in range(0, len(sentences), SENTENCES_AT_ONCE):
            chunk = sentences[first : first + SENTENCES_AT_ONCE]
            likelihood = Likelihood(self.decoder, self.space, chunk, self._search.beams)
            parts.append(find_vectors(likelihood, start, self._search))
        return Estimates(
            torch.cat([part.vectors for part in parts]),
            np.concatenate([part.evaluations for part in parts]),
        )

    def decode(self, vectors: Tensor) -> list[Tokens]:
        """Return the tokens that the model writes from each of `vectors` [batch, dimension]."""
        columns = self.space.columns(vectors)
        return beam_search(self.decoder, columns, self._search.beams, self.max_tokens)

    def compare(self, texts: Sequence[str], decoded: Sequence[Tokens]) -> pd.DataFrame:
        """Score each decoded sentence against its original text."""
        originals, recovered = self.decoder.tokenize(texts), self.decoder.detokenize(decoded)
        return pd.DataFrame(
            {
                "text": texts,
                "recovered": recovered,
                "tokens": [len(tokens) - 1 for tokens in originals],
                "exact_match": map(exact_match, originals, decoded),
                "prefix_match": map(prefix_match, originals, decoded),
                "bleu": map(bleu, texts, recovered),
            }
        )

    def round_trips(self, texts: Sequence[str]) -> pd.DataFrame:
        """Encode, decode and score each text."""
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
        if unknown := sum(UNKNOWN in tokens for tokens in sentences):
            log.warning(
                "%d sentences have text outside the model's vocabulary, and can't be recovered.",
                unknown,
            )
        return sentences


def exact_match(original: Sequence[int], recovered: Sequence[int]) -> float:
    """Return the fraction of the original's positions, EOS included, where the tokens agree."""
    return sum(a == b for a, b in zip(original, recovered, strict=False)) / len(original)


def prefix_match(original: Sequence[int], recovered: Sequence[int]) -> float:
    """Return the fraction of the original, EOS included, that comes before the first error."""
    agreed = [a == b for a, b in zip(original, recovered, strict=False)]
    return [*agreed, False].index(False) / len(original)


def bleu(original: str, recovered: str) -> float:
    """Return sacrebleu's sentence BLEU, from 0 to 100."""
    return min(sacrebleu.sentence_bleu(recovered, [original]).score, 100.0)

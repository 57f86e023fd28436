"""A token head takes a pretrained decoder's place: it reads one token from each vector."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.constraints import word_endings
from ldlm_core.models.decoding import draw_from_nucleus
from ldlm_core.models.request import Request

_MARK = re.compile(r"[^\w\s]")


class TokenHead(nn.Module):
    """This linear classifier chooses among the tokens of the texts that it was fitted to."""

    tokens: Tensor  # [classes]: each class's token id, in rising order
    tight_marks: Tensor  # code points: positive for no space before, and negative for none after

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(0, width))  # `fit` gives these two their size
        self.bias = nn.Parameter(torch.zeros(0))
        for name in ("tokens", "tight_marks"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.long))

    def fit(self, autoencoder: Autoencoder, texts: Sequence[str]) -> None:
        """Make a class for each token of the texts, which starts as likely as the token is."""
        counts = Counter(token for ids in autoencoder.tokenize(texts) for token in ids)
        tokens, sizes = torch.tensor(sorted(counts.items()), device=self.tokens.device).T
        self.tokens, self.bias.data = tokens.contiguous(), (sizes / sizes.sum()).log()
        self.weight.data = self.weight.new_zeros(len(tokens), self.weight.shape[1])
        # WordPiece spells "£20-25" as "£ 20 - 25", so the corpus must say where spaces belong.
        if autoencoder.detokenize(autoencoder.tokenize(["a-a"])) == ["a - a"]:
            self.tight_marks = self.tokens.new_tensor(_tight_marks(texts))

    def forward(self, states: Tensor) -> Tensor:
        """Map states [..., width] to logits [..., classes]."""
        return F.linear(states, self.weight, self.bias)

    def loss(self, states: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        """Return the mean cross-entropy of tokens [batch, length], but for those with no class."""
        classes = torch.searchsorted(self.tokens, ids.contiguous()).clamp(max=len(self.tokens) - 1)
        counted = (mask & (self.tokens[classes] == ids)).flatten()
        losses = F.cross_entropy(self(states).flatten(0, 1), classes.flatten(), reduction="none")
        return (losses * counted).sum() / counted.sum().clamp(min=1)

    def write(
        self, states: Tensor, mask: Tensor, request: Request, autoencoder: Autoencoder
    ) -> list[str]:
        """Write each latent's text, by the request's decoding, and with its templates' tokens."""
        tokens, strategy, seeds = self.tokens.cpu(), request.strategy, request.decoding_seeds
        layouts = request.layouts if request.forces_templates else ()
        endings = word_endings(autoencoder.tokenizer, tokens.tolist()) if layouts else []
        sentences = []
        for row, length in enumerate(mask.sum(1).tolist()):
            logits = self(states[row, :length]).cpu() / strategy.temperature
            for start in layouts[row].word_starts if layouts else ():
                logits[start, endings] = -torch.inf
            # The positions are independent, so a beam search would find the greedy choice.
            if strategy.top_p is None:
                ids = tokens[logits.argmax(1)]
            else:
                uniform = np.random.default_rng(seeds[row]).random(length, np.float32)
                ids = tokens[draw_from_nucleus(logits, strategy.top_p, uniform)]
            if layouts:
                given, is_given = map(torch.tensor, layouts[row].tokens(filler=0))
                ids = given.where(is_given, ids)
            sentences.append(ids.tolist())
        return list(map(self.tightened, autoencoder.detokenize(sentences)))

    def tightened(self, text: str) -> str:
        """Remove the spaces that WordPiece puts around punctuation, where the corpus has none."""
        for code in self.tight_marks.tolist():
            mark = chr(abs(code))
            text = text.replace(f" {mark}" if code > 0 else f"{mark} ", mark)
        return text


def _tight_marks(texts: Sequence[str]) -> list[int]:
    """Find the punctuation marks that the texts usually join to what precedes or follows them."""
    votes = Counter[int]()
    for text in (f" {own} " for own in texts):
        for found in _MARK.finditer(text):
            votes[ord(found[0])] += -1 if text[found.start() - 1] == " " else 1
            votes[-ord(found[0])] += -1 if text[found.end()] == " " else 1
    return sorted(+votes)

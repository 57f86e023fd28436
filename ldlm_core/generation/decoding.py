"""A language model's scores for each row's next token, as rows branch and end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.cache_utils import DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

from ldlm_core.data.text import collapse_spaces, join_punctuation
from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.device import send


class NextTokens:
    """Of a causal model or, given encoder states [rows, length, width], an encoder-decoder."""

    def __init__(
        self, model: Any, states: Tensor | None = None, mask: Tensor | None = None
    ) -> None:
        self._model, self._cache, self._tokens_seen = model, cast(Any, None), 0
        self._source = [] if states is None or mask is None else [states.clone(), mask.long()]
        self._sentences = self._rows = np.arange(0)  # each row's sentence, and its own number

    def __call__(self, ids: Tensor) -> Tensor:
        """[rows, vocabulary] in fp32, for each row's tokens so far, [rows, written]."""
        new, self._tokens_seen = ids[:, self._tokens_seen :], ids.shape[1]
        self._rows = np.arange(len(ids))
        if self._cache is None:
            self._sentences = self._rows
        return self._logits(ids, new).float()

    def _logits(self, ids: Tensor, new: Tensor) -> Tensor:
        return self._read(ids, new).logits[:, -1]

    def _read(self, ids: Tensor, new: Tensor) -> Any:
        """The model's output for the `new` tokens, with which `ids` end."""
        if self._source:
            states, mask = self._source
            inputs = {"encoder_outputs": BaseModelOutput(states), "attention_mask": mask}
            inputs["decoder_input_ids"] = new
        else:
            inputs = {"input_ids": new, "attention_mask": torch.ones_like(ids)}
        output = self._model(**inputs, cache=self._cache, use_cache=True)
        self._cache = output.cache
        return output

    def follow(self, parents: Rows) -> None:
        """Row i goes on from row `parents[i]`. Only what differs is copied: the beams of one
        sentence already share their view of the encoder."""
        own = getattr(self._cache, "self_attention_cache", self._cache)
        _reorder(own, _Move(parents, self._rows, self._model.device))
        if self._source:
            move = _Move(parents, self._sentences, self._model.device)
            _reorder(self._cache.cross_attention_cache, move)
            self._source, self._sentences = list(map(move, self._source)), self._sentences[parents]


class _Move:
    """`tensor[parents]`, in place where it can be. Rows of equal `contents` need no copy."""

    def __init__(self, parents: Rows, contents: Rows, device: torch.device) -> None:
        self.parents = send(torch.from_numpy(parents), device)
        self._places = None
        if len(parents) <= len(contents):
            differing = np.flatnonzero(contents[parents] != contents[: len(parents)])
            self._places = send(torch.from_numpy(differing), device)

    def __call__(self, tensor: Tensor) -> Tensor:
        if self._places is None:
            return tensor[self.parents]
        if len(self._places):
            tensor[self._places] = tensor[self.parents[self._places]]
        return tensor[: len(self.parents)]


def _reorder(cache: Any, move: _Move) -> None:
    for layer in cache.layers:
        if isinstance(layer, DynamicLayer) and layer.get_seq_length():
            layer.keys, layer.values = move(layer.keys), move(layer.values)
        else:
            layer.reorder_cache(move.parents)


# Sampling from the likeliest tokens, by each sentence's own numbers.


def draw_from_nucleus(scores: Tensor, top_p: float, uniform: NDArray[np.float32]) -> Rows:
    """A token for each row of scores [rows, vocabulary], from its uniform number."""
    probabilities = scores.softmax(-1)
    if probabilities.is_cpu:  # where sorting the vocabulary takes as long as the model does
        rows = zip(probabilities.numpy(), uniform, strict=True)
        return np.array([_draw(row, top_p, number) for row, number in rows])
    ascending = probabilities.sort().values
    outside = (ascending.cumsum(-1) <= 1 - top_p).sum(-1, keepdim=True)
    cumulative = (probabilities * (probabilities >= ascending.gather(1, outside))).cumsum(-1)
    wanted = (1 - send(torch.from_numpy(uniform), scores.device))[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, wanted)[:, 0].clamp(max=scores.shape[1] - 1).cpu().numpy()


def _draw(row: NDArray[np.float32], top_p: float, uniform: np.float32) -> int:
    """Most tokens need no sorting: a vocabulary of their like would still not fill the tail."""
    likely = np.flatnonzero(row > (1 - top_p) / len(row))
    if not len(likely):  # the scores weren't numbers
        return 0
    ascending = np.sort(row[likely])
    unsorted = row.sum(dtype=np.float64) - ascending.sum(dtype=np.float64)
    tail = unsorted + ascending[:-1].cumsum(dtype=np.float64)
    kept = likely[row[likely] >= ascending[(tail <= 1 - top_p).sum()]]
    cumulative = row[kept].cumsum(dtype=np.float64).astype(np.float32)
    return int(kept[np.searchsorted(cumulative, (1 - uniform) * cumulative[-1])])


# The one decoding loop, for encoder-decoders and causal models. A sentence leaves the batch as
# soon as it ends, and no choice depends on the rest of the batch.
#
# It writes the tokens that `transformers.generate` would, which the tests check.


@dataclass(frozen=True)
class Strategy:
    beams: int = 1
    top_p: float | None = None  # sample from the nucleus instead of searching
    temperature: float = 1.0  # of that sampling
    slack: int | None = None  # stop this many tokens past the latent's own length
    min_length: int = 5
    no_repeated_ngram: int = 3
    repetition_penalty: float = 1.2


STRATEGIES = {
    "beam": Strategy(beams=4),
    "nucleus": Strategy(top_p=0.95),
    # No penalty: without beams it scales logits, the end mark's too, since BART starts from that.
    # A wide slack: a sampled latent decodes to more tokens than it has, and a cut costs MAUVE dear.
    "greedy": Strategy(slack=20, repetition_penalty=1.0),
    "sample": Strategy(top_p=0.9, slack=20, repetition_penalty=1.0),
}
# For round trips: real sentences may be short and may repeat themselves.
UNCONSTRAINED = Strategy(slack=8, min_length=0, no_repeated_ngram=0, repetition_penalty=1.0)


@dataclass(frozen=True)
class Bounds:
    """Where sentences start and end. A length counts the prefix, and any start mark in it."""

    end: int  # the end mark
    longest: int
    first: int | None = None  # a token that every sentence opens with
    must_end: bool = False  # whether the last place is kept for the end mark
    limits: Rows | None = None  # each sentence's own length, at which it is ended
    # Changes the scores in place, given (each row's tokens, the scores, each row's sentence).
    keep: Callable[[Tensor, Tensor, Rows], None] | None = None


@torch.no_grad()
def write_tokens(
    model: NextTokens,
    prefixes: Tensor,
    strategy: Strategy,
    bounds: Bounds,
    seeds: Sequence[int] = (),
) -> list[list[int]]:
    """What follows each prefix [sentences, length]. To sample, it takes a seed for each."""
    search = (_Beams if strategy.beams > 1 else _OneEach)(strategy, bounds, seeds, len(prefixes))
    ids, sentences = prefixes, np.arange(len(prefixes))
    while True:
        scores = search.scale(model(ids))
        _restrict(scores, ids, sentences, strategy, bounds)
        parents, tokens = search.extend(scores, ids, sentences)
        if not len(parents):
            return [search.found[row][prefixes.shape[1] :] for row in range(len(prefixes))]
        model.follow(parents)
        rows, new = send(torch.from_numpy(np.stack([parents, tokens])), ids.device)
        ids, sentences = torch.cat([ids[rows], new[:, None]], dim=1), sentences[parents]


def _restrict(
    scores: Tensor, ids: Tensor, sentences: Rows, strategy: Strategy, bounds: Bounds
) -> None:
    """In place, on scores [rows, vocabulary]."""
    length, n = ids.shape[1], strategy.no_repeated_ngram
    if (penalty := strategy.repetition_penalty) != 1:
        used = scores.gather(1, ids)
        scores.scatter_(1, ids, torch.where(used < 0, used * penalty, used / penalty))
    if 0 < n <= length:
        ngrams = ids.unfold(1, n, 1)  # [rows, places, n]
        repeats = (ngrams[..., :-1] == ids[:, None, length - n + 1 :]).all(-1)
        scores.scatter_add_(1, ngrams[..., -1], torch.where(repeats, -torch.inf, 0.0))
    if length < strategy.min_length:
        scores[:, bounds.end] = -torch.inf
    is_last = bounds.must_end and length == bounds.longest - 1
    if (forced := bounds.end if is_last else bounds.first if length == 1 else None) is not None:
        scores.fill_(-torch.inf)[:, forced] = 0.0
    if bounds.keep:
        bounds.keep(ids, scores, sentences)


class _OneEach:
    """Greedy search, or sampling: one row for each sentence that is still being written."""

    def __init__(
        self, strategy: Strategy, bounds: Bounds, seeds: Sequence[int], count: int
    ) -> None:
        self.found: dict[int, list[int]] = {}
        self._top_p, self._temperature, self._bounds = strategy.top_p, strategy.temperature, bounds
        draws = [np.random.default_rng(seed).random(bounds.longest) for seed in seeds]
        self._uniform = np.array(draws, np.float32)  # [sentences, places]

    def scale(self, logits: Tensor) -> Tensor:
        return logits if self._temperature == 1 else logits / self._temperature

    def extend(self, scores: Tensor, ids: Tensor, sentences: Rows) -> tuple[Rows, Rows]:
        """The rows that go on, and the token of each."""
        length, bounds = ids.shape[1], self._bounds
        if self._top_p is None:
            tokens = scores.max(-1).indices.cpu().numpy()
        else:
            tokens = draw_from_nucleus(scores, self._top_p, self._uniform[sentences, length])
        if bounds.limits is not None:
            tokens[length >= bounds.limits[sentences]] = bounds.end
        ended = (tokens == bounds.end) | (length + 1 >= bounds.longest)
        for row in np.flatnonzero(ended):
            self.found[sentences[row]] = [*ids[row].tolist(), int(tokens[row])]
        parents = _close_gaps(~ended)
        return parents, tokens[parents]


class _Beams:
    """Beam search on the mean log-probability. A sentence ends when as many candidates have as
    there are beams, or as soon as no beam can catch up with the best of them."""

    def __init__(
        self, strategy: Strategy, bounds: Bounds, seeds: Sequence[int], count: int
    ) -> None:
        self.found: dict[int, list[int]] = {}
        self._beams, self._bounds, self._written = strategy.beams, bounds, 0
        self._totals = np.zeros((count, 1), np.float32)  # [live sentences, their beams]
        self._best, self._endings = np.full(count, -np.inf), np.zeros(count, int)

    def scale(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def extend(self, scores: Tensor, ids: Tensor, sentences: Rows) -> tuple[Rows, Rows]:
        beams, bounds, self._written = self._beams, self._bounds, self._written + 1
        totals, rows, tokens = self._candidates(scores)  # [live, 2·beams] each, best first
        live = sentences[rows[:, 0]]
        is_last = ids.shape[1] + 1 >= bounds.longest
        # After a forced token, the other beams hold nothing, and can't end.
        ended = ((tokens == bounds.end) & np.isfinite(totals)) | is_last
        for at, rank in zip(*np.nonzero(ended[:, :beams]), strict=True):
            self._endings[live[at]] += 1
            mean = totals[at, rank] / np.float32(self._written)
            if mean > self._best[live[at]] or live[at] not in self.found:
                self._best[live[at]] = mean
                self.found[live[at]] = [*ids[rows[at, rank]].tolist(), int(tokens[at, rank])]
        going = np.argsort(ended, axis=1, kind="stable")[:, :beams]
        at_ranks = np.arange(len(going))[:, None], going
        totals, rows, tokens = totals[at_ranks], rows[at_ranks], tokens[at_ranks]
        hope = totals[:, 0] / (
            self._written + bounds.longest - ids.shape[1] - 1
        )  # totals only fall
        is_open = (self._endings[live] < beams) & (hope >= self._best[live]) & ~ended.all(1)
        kept = _close_gaps(is_open)
        self._totals = totals[kept]
        return rows[kept].ravel(), tokens[kept].ravel()

    def _candidates(self, scores: Tensor) -> tuple[NDArray[np.float32], Rows, Rows]:
        """Twice as many as beams, so that enough go on even if every beam could end."""
        (live, held), count = self._totals.shape, 2 * self._beams
        values, tokens = (part.cpu().numpy().reshape(live, held, -1) for part in scores.topk(count))
        totals = (values + self._totals[..., None]).reshape(live, -1)
        best = np.argsort(-totals, axis=1, kind="stable")[:, :count]
        rows = best // count + held * np.arange(live)[:, None]
        totals, tokens = (
            np.take_along_axis(a.reshape(live, -1), best, 1) for a in (totals, tokens)
        )
        return totals, rows, tokens


def _close_gaps(goes_on: NDArray[np.bool_]) -> Rows:
    """The rows that go on, with the last ones moved into the gaps, so that the others stay put."""
    rows = np.arange(goes_on.sum())
    rows[~goes_on[: len(rows)]] = np.flatnonzero(goes_on)[goes_on[: len(rows)].sum() :]
    return rows


def as_written(
    tokenizer: Any, sentences: Sequence[Sequence[int]], spaced_marks: Sequence[str]
) -> list[str]:
    """From token ids to text in the corpus's own spacing."""
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    texts = tokenizer.batch_decode(sentences, **options)
    return [join_punctuation(collapse_spaces(text), but=spaced_marks) for text in texts]

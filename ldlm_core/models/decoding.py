"""Decode token by token, by greedy search, nucleus sampling or beam search.

One loop, `write_tokens`, serves encoder-decoders and causal models. It writes the tokens that
`transformers.generate` would, but faster: a sentence leaves the batch as soon as it ends. No choice
depends on the rest of the batch. A "row" is one hypothesis, so a sentence has one for each beam.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ldlm_core.models.batching import Rows
from ldlm_core.models.device import send
from ldlm_core.models.text import join_punctuation, on_one_line


@dataclass(frozen=True)
class Strategy:
    """Says how tokens are chosen. With one beam and no `top_p`, the search is greedy."""

    beams: int = 1
    top_p: float | None = None  # sample from this nucleus instead of searching
    temperature: float = 1.0  # of that sampling
    slack: int | None = None  # end a sentence this many tokens past its latent's length
    per_token: bool = True  # whether beams compare by their mean log-probability, or its sum
    min_length: int = 5
    no_repeated_ngram: int = 3
    repetition_penalty: float = 1.2


STRATEGIES = {
    "beam": Strategy(beams=4),
    "nucleus": Strategy(top_p=0.95),
    # These two have no repetition penalty, which would also hit EOS, BART's decoder start token.
    # Their slack is wide: a sampled latent decodes to more tokens than it has, and truncated
    # sentences lower MAUVE sharply.
    "greedy": Strategy(slack=20, repetition_penalty=1.0),
    "sample": Strategy(top_p=0.9, slack=20, repetition_penalty=1.0),
}
# For reconstructing real sentences, which may be short and may repeat themselves.
UNCONSTRAINED = Strategy(slack=8, min_length=0, no_repeated_ngram=0, repetition_penalty=1.0)


def strategy_for(
    decoding: str, temperature: float = 1.0, top_p: float = 0.0, length_bound: bool = True
) -> Strategy:
    """Build the strategy that the settings of these names describe."""
    strategy = STRATEGIES[decoding]
    if not length_bound:
        strategy = replace(strategy, slack=None)
    if strategy.top_p is None:
        return strategy
    return replace(strategy, temperature=temperature, top_p=top_p or strategy.top_p)


@dataclass(frozen=True)
class Bounds:
    """Says how sentences must start and end. Every length counts the prefix, with its BOS token."""

    end: int  # the EOS token
    longest: int  # the greatest length of any sentence
    first: int | None = None  # a token that is forced after a prefix of one token
    must_end: bool = False  # whether the last position is reserved for EOS
    limits: Rows | None = None  # for each sentence, the length at which EOS is forced
    # A lexical constraint. It edits the scores in place, given (ids, scores, each row's sentence).
    keep: Callable[[Tensor, Tensor, Rows], None] | None = None


@torch.no_grad()
def write_tokens(
    model: "TokenSource",
    prefixes: Tensor,
    strategy: Strategy,
    bounds: Bounds,
    seeds: Sequence[int] = (),
) -> list[list[int]]:
    """Continue each of `prefixes` [sentences, length], and return the new tokens.

    Sampling needs one seed for each sentence.
    """
    search: _BeamSearch | _SingleHypothesis
    if strategy.beams > 1:
        search = _BeamSearch(strategy, bounds, len(prefixes))
    else:
        search = _SingleHypothesis(strategy, bounds, seeds)
    ids, sentences = prefixes, np.arange(len(prefixes))
    while True:
        scores = search.scores(model(ids))
        _apply_constraints(scores, ids, sentences, strategy, bounds)
        parents, tokens = search.extend(scores, ids, sentences)
        if not len(parents):
            return [search.finished[row][prefixes.shape[1] :] for row in range(len(prefixes))]
        model.follow(parents)
        rows, new = send(torch.from_numpy(np.stack([parents, tokens])), ids.device)
        ids, sentences = torch.cat([ids[rows], new[:, None]], dim=1), sentences[parents]


def detokenize(
    tokenizer: Any, sentences: Sequence[Sequence[int]], spaced_marks: Sequence[str]
) -> list[str]:
    """Turn token ids into text, with no space before punctuation other than `spaced_marks`."""
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    texts = tokenizer.batch_decode(sentences, **options)
    return [join_punctuation(on_one_line(text), but=spaced_marks) for text in texts]


def _apply_constraints(
    scores: Tensor, ids: Tensor, sentences: Rows, strategy: Strategy, bounds: Bounds
) -> None:
    """Penalise, ban and force tokens by editing `scores` [rows, vocabulary] in place."""
    length, n = ids.shape[1], strategy.no_repeated_ngram
    if (penalty := strategy.repetition_penalty) != 1:
        used = scores.gather(1, ids)
        scores.scatter_(1, ids, torch.where(used < 0, used * penalty, used / penalty))
    if 0 < n <= length:
        ngrams = ids.unfold(1, n, 1)  # [rows, positions, n]
        repeats = (ngrams[..., :-1] == ids[:, None, length - n + 1 :]).all(-1)
        scores.scatter_add_(1, ngrams[..., -1], torch.where(repeats, -torch.inf, 0.0))
    if length < strategy.min_length:
        scores[:, bounds.end] = -torch.inf
    is_last = bounds.must_end and length == bounds.longest - 1
    if (forced := bounds.end if is_last else bounds.first if length == 1 else None) is not None:
        scores.fill_(-torch.inf)[:, forced] = 0.0
    if bounds.keep:
        bounds.keep(ids, scores, sentences)


class _SingleHypothesis:
    """Searches greedily or samples, with one row for each unfinished sentence."""

    def __init__(self, strategy: Strategy, bounds: Bounds, seeds: Sequence[int]) -> None:
        self.finished: dict[int, list[int]] = {}
        self._top_p, self._temperature, self._bounds = strategy.top_p, strategy.temperature, bounds
        draws = [np.random.default_rng(seed).random(bounds.longest) for seed in seeds]
        self._uniform = np.array(draws, np.float32)  # [sentences, positions]

    def scores(self, logits: Tensor) -> Tensor:
        return logits if self._temperature == 1 else logits / self._temperature

    def extend(self, scores: Tensor, ids: Tensor, sentences: Rows) -> tuple[Rows, Rows]:
        """Return the rows that continue, and the next token of each."""
        length, bounds = ids.shape[1], self._bounds
        if self._top_p is None:
            tokens = scores.max(-1).indices.cpu().numpy()
        else:
            tokens = draw_from_nucleus(scores, self._top_p, self._uniform[sentences, length])
        if bounds.limits is not None:
            tokens[length >= bounds.limits[sentences]] = bounds.end
        ended = (tokens == bounds.end) | (length + 1 >= bounds.longest)
        for row in np.flatnonzero(ended):
            self.finished[sentences[row]] = [*ids[row].tolist(), int(tokens[row])]
        parents = _compact(~ended)
        return parents, tokens[parents]


class _BeamSearch:
    """Searches for the highest log-probability, per token or in all.

    A sentence is done once no beam can overtake the best hypothesis that has ended. Per token a
    beam nearly always could, so there it is also done once `beams` hypotheses have ended.
    """

    def __init__(self, strategy: Strategy, bounds: Bounds, count: int) -> None:
        self.finished: dict[int, list[int]] = {}
        self._beams, self._bounds, self._written = strategy.beams, bounds, 0
        self._per_token = strategy.per_token
        self._totals = np.zeros((count, 1), np.float32)  # log-probabilities [live sentences, beams]
        self._best, self._endings = np.full(count, -np.inf), np.zeros(count, int)

    def scores(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def extend(self, scores: Tensor, ids: Tensor, sentences: Rows) -> tuple[Rows, Rows]:
        """Return the parent row of each beam that continues, and its next token."""
        beams, bounds, self._written = self._beams, self._bounds, self._written + 1
        totals, rows, tokens = self._candidates(scores)
        live, remaining = sentences[rows[:, 0]], bounds.longest - ids.shape[1] - 1
        # After a forced token, the other beams have probability zero, and must not count as ended.
        ended = ((tokens == bounds.end) & np.isfinite(totals)) | (remaining <= 0)
        for at, rank in zip(*np.nonzero(ended[:, :beams]), strict=True):
            self._endings[live[at]] += 1
            mean = totals[at, rank] / np.float32(self._written if self._per_token else 1)
            if not self._per_token and tokens[at, rank] != bounds.end:
                mean = -np.inf  # a sum that was cut off lacks the rest of its sentence
            if mean > self._best[live[at]] or live[at] not in self.finished:
                self._best[live[at]] = mean
                self.finished[live[at]] = [*ids[rows[at, rank]].tolist(), int(tokens[at, rank])]
        continuing = np.arange(len(live))[:, None], ended.argsort(1, kind="stable")[:, :beams]
        totals[ended] = -np.inf  # they fill the beams only where a vocabulary is too small to
        totals, rows, tokens = totals[continuing], rows[continuing], tokens[continuing]
        # A total can only fall.
        upper_bound = totals[:, 0] / (self._written + remaining if self._per_token else 1)
        is_open = (upper_bound >= self._best[live]) & ~ended.all(1)
        if self._per_token:
            is_open &= self._endings[live] < beams
        kept = _compact(is_open)
        self._totals = totals[kept]
        return rows[kept].ravel(), tokens[kept].ravel()

    def _candidates(self, scores: Tensor) -> tuple[NDArray[np.float32], Rows, Rows]:
        """Return the best extensions' totals, rows and tokens, each [live sentences, 2 × beams].

        With twice as many as there are beams, enough continue even if every beam could end.
        """
        (live, beams), count = self._totals.shape, 2 * self._beams
        each = min(count, scores.shape[1])
        values, tokens = (top.cpu().numpy().reshape(live, beams, -1) for top in scores.topk(each))
        totals = (values + self._totals[..., None]).reshape(live, -1)
        sentence, best = np.arange(live)[:, None], np.argsort(-totals, 1, kind="stable")[:, :count]
        rows = beams * sentence + best // each
        return totals[sentence, best], rows, tokens.reshape(live, -1)[sentence, best]


def _compact(continues: NDArray[np.bool_]) -> Rows:
    """List the rows that continue. The last ones fill the holes, so that few caches must move."""
    rows = np.arange(continues.sum())
    rows[~continues[: len(rows)]] = np.flatnonzero(continues)[continues[: len(rows)].sum() :]
    return rows


def draw_from_nucleus(scores: Tensor, top_p: float, uniform: NDArray[np.float32]) -> Rows:
    """Sample a token from the nucleus of each row of `scores` [rows, vocabulary].

    Each row inverts its own distribution at its number in `uniform` [rows].
    """
    probabilities = scores.softmax(-1)
    if probabilities.is_cpu:  # where sorting the whole vocabulary takes as long as the model does
        rows = zip(probabilities.numpy(), uniform, strict=True)
        return np.array([_draw_from_row(row, top_p, number) for row, number in rows])
    ascending = probabilities.sort().values
    outside = (ascending.cumsum(-1) <= 1 - top_p).sum(-1, keepdim=True)
    cumulative = (probabilities * (probabilities >= ascending.gather(1, outside))).cumsum(-1)
    wanted = (1 - send(torch.from_numpy(uniform), scores.device))[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, wanted)[:, 0].clamp(max=scores.shape[1] - 1).cpu().numpy()


def _draw_from_row(row: NDArray[np.float32], top_p: float, uniform: np.float32) -> int:
    # Tokens below this threshold sum to at most 1 − top_p, so they are outside the nucleus.
    likely = np.flatnonzero(row > (1 - top_p) / len(row))
    if not len(likely):  # the scores were NaN
        return 0
    ascending = np.sort(row[likely])
    unsorted = row.sum(dtype=np.float64) - ascending.sum(dtype=np.float64)
    tail = unsorted + ascending[:-1].cumsum(dtype=np.float64)
    kept = likely[row[likely] >= ascending[(tail <= 1 - top_p).sum()]]
    cumulative = row[kept].cumsum(dtype=np.float64).astype(np.float32)
    return int(kept[np.searchsorted(cumulative, (1 - uniform) * cumulative[-1])])


def encoder_outputs(states: Tensor) -> Any:
    """Wrap latents [batch, length, width] as transformers' decoders take them."""
    from transformers.modeling_outputs import BaseModelOutput  # slow to import

    return BaseModelOutput(states)


class TokenSource(Protocol):
    """This is what `write_tokens` needs of a model. `NextTokens` says what each method does."""

    def __call__(self, ids: Tensor) -> Tensor: ...

    def follow(self, parents: Rows) -> None: ...


class NextTokens:
    """Computes next-token logits for one batch, and keeps the model's cache as rows branch and end.

    The model is causal or, given encoder `states` [rows, length, width] and their `mask`, an
    encoder-decoder.
    """

    def __init__(
        self, model: Any, states: Tensor | None = None, mask: Tensor | None = None
    ) -> None:
        self._model, self._cached_length = model, 0
        self._cache: Any = None
        self._source = [] if states is None or mask is None else [states.clone(), mask.long()]
        self._sentences = self._rows = np.arange(0)  # each row's sentence, and its own index

    def __call__(self, ids: Tensor) -> Tensor:
        """Return fp32 logits [rows, vocabulary] for the token after `ids` [rows, length]."""
        new, self._cached_length = ids[:, self._cached_length :], ids.shape[1]
        self._rows = np.arange(len(ids))
        if self._cache is None:
            self._sentences = self._rows
        if self._source:
            states, mask = self._source
            inputs = {"encoder_outputs": encoder_outputs(states), "attention_mask": mask}
            inputs["decoder_input_ids"] = new
        else:  # No row is padded, and Mamba would misread a mask that covers the cached tokens.
            inputs = {"input_ids": new}
        output = self._model(**inputs, cache=self._cache, use_cache=True)
        self._cache = output.cache
        return output.logits[:, -1].float()

    def follow(self, parents: Rows) -> None:
        """Reorder the cache so that row i continues row `parents[i]`."""
        own = getattr(self._cache, "self_attention_cache", self._cache)
        _Reorder(parents, self._rows, self._model.device).cache(own)
        if self._source:  # The beams of one sentence already hold the same encoder states.
            reorder = _Reorder(parents, self._sentences, self._model.device)
            reorder.cache(self._cache.cross_attention_cache)
            self._source = list(map(reorder, self._source))
            self._sentences = self._sentences[parents]

    def check_against(self, ids: Tensor, expected: Tensor) -> None:
        """Raise ValueError unless cached decoding reproduces a model's uncached logits.

        `ids` are [2, 4] and `expected` is [2, 4, vocabulary]. Rows branch, swap and end on the way.
        """
        rows = np.arange(2)
        for length, parents in ((2, [1, 0, 1]), (3, [1, 0]), (4, [0])):
            require_same_logits(self(ids[rows, :length]), expected[rows, length - 1])
            self.follow(np.array(parents))
            rows = rows[parents]


def require_same_logits(found: Tensor, expected: Tensor) -> None:
    """Raise ValueError if two sets of fp32 logits differ by more than rounding could explain."""
    difference = (found - expected).abs().max()
    if not difference <= 0.01 * expected.std(-1).mean():
        raise ValueError(f"they differ by up to {difference:.2g}")


class _Reorder:
    """Computes `tensor[parents]`, in place if it fits. Rows with equal `contents` aren't copied."""

    def __init__(self, parents: Rows, contents: Rows, device: torch.device) -> None:
        self._parents = send(torch.from_numpy(parents), device)
        self._changed = None
        if len(parents) <= len(contents):
            changed = np.flatnonzero(contents[parents] != contents[: len(parents)])
            self._changed = send(torch.from_numpy(changed), device)

    def __call__(self, tensor: Tensor) -> Tensor:
        if self._changed is None:
            return tensor[self._parents]
        if len(self._changed):
            tensor[self._changed] = tensor[self._parents[self._changed]]
        return tensor[: len(self._parents)]

    def cache(self, cache: Any) -> None:
        for layer in cache.layers:
            # A subclass may hold more than keys and values, such as a recurrent state.
            if type(layer).__name__ == "DynamicLayer" and layer.get_seq_length():
                layer.keys, layer.values = self(layer.keys), self(layer.values)
            else:
                layer.reorder_cache(self._parents)

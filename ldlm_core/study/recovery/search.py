"""This module searches in both directions between a sentence x and its vector z.

`find_vectors` maximises log p(x | z) over z, which the paper calls forward estimation.
`beam_search` decodes from z, knowing neither x nor its length, which is backward estimation.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ldlm_core.models.batching import Rows, batches_by_length, length_mask, pad_tokens
from ldlm_core.models.decoding import UNCONSTRAINED, Bounds, write_tokens
from ldlm_core.models.progress import Progress, UnevenProgress
from ldlm_core.study.config import Settings, setting
from ldlm_core.study.recovery.decoders import BiasSpace, Decoder, Tokens

# With a larger vocabulary, the output layer's gradient would take a quarter of GPT-2's step. The
# loss then takes its softmax over the target and the likeliest other tokens, chosen at every step.
LARGE_VOCABULARY, RIVALS = 30_000, 32
_ADAM_BETAS = (0.8, 0.99)
_TOKENS_PER_HYPOTHESIS = 16  # its cost against `batch_tokens`: it holds a cache and a row of logits


class Search(Settings):
    """These settings control the search for a sentence's vector z, and decoding from it."""

    layer: int | None = setting(
        None, "Transformer block that z is added before; unset is two thirds of the way up", ge=0
    )
    dimension: int | None = setting(
        None, "Size of z; unset is d*, the size of the model's hidden state", ge=1, le=2**20
    )
    optimiser: Literal["adam", "cg"] = setting(
        "adam", "Optimiser of z: adam, or cg for conjugate gradient"
    )
    steps: int = setting(200, "Maximum optimiser steps for one sentence", ge=1, le=10**7)
    learning_rate: float = setting(
        0.3, "Adam's initial learning rate, which decays linearly", gt=0, le=1000
    )
    margin: float = setting(
        0.05, "Stop once decoding prefers the sentence by this much log-probability", gt=0
    )
    beams: int = setting(1, "Beam width; 1 is greedy decoding", ge=1, le=100)
    max_tokens: int = setting(
        100, "Maximum tokens in an input sentence, and in a decoded one", ge=1, le=10**6
    )
    seed: int = setting(0, "Seed of the initial z", ge=0)
    projection_seed: int = setting(0, "Seed of the projection of a z smaller than d*", ge=0)


@dataclass(frozen=True)
class Fit:
    """This says how well each vector in a batch explains its sentence."""

    loss: Tensor  # [batch]: the negative log-likelihood, with its gradient
    margin: Tensor  # [batch]: in log-probability. Above zero, decoding returns the sentence


class Likelihood:
    """This computes log p(x | z) for fixed sentences x, reusing all work that z can't change."""

    def __init__(
        self, decoder: Decoder, space: BiasSpace, sentences: Sequence[Tokens], beams: int
    ) -> None:
        self._decoder, self._space, self._greedy = decoder, space, beams == 1
        self._lengths = np.array([len(tokens) for tokens in sentences])
        # An unknown token's target is token 0, but it never counts as recovered.
        self._targets = pad_tokens(sentences)[0].clamp(min=0).to(decoder.compute.device)
        inputs = F.pad(self._targets[:, :-1], (1, 0), value=decoder.start)
        self._prepared: dict[int, Tensor] = {}
        with torch.no_grad():
            for rows in self.batches(np.arange(len(sentences))):
                prepared = decoder.prepare(inputs[rows, : self._lengths[rows].max()])
                for row, states in zip(rows, prepared, strict=True):
                    self._prepared[row] = states[: self._lengths[row]]

    def __len__(self) -> int:
        return len(self._lengths)

    def batches(self, rows: Rows) -> Iterator[Rows]:
        """Batch these rows. Solved sentences leave gaps among the lengths, so cap the padding."""
        for group in batches_by_length(self._lengths[rows], self._decoder.compute.batch_tokens):
            lengths, start = self._lengths[rows[group]], 0
            for end, length in enumerate(lengths):
                if (length - lengths[start:end]).sum() > self._decoder.spare_padding:
                    yield rows[group[start:end]]
                    start = end
            yield rows[group[start:]]

    def __call__(self, z: Tensor, rows: Rows) -> Fit:
        """Score these rows' sentences under their vectors z [rows, dimension]."""
        real = length_mask(self._lengths[rows]).to(z.device)
        prepared = pad_sequence([self._prepared[row] for row in rows], batch_first=True)
        states = self._decoder.teacher_force(prepared, self._space.columns(z))[real]
        scores = token_scores(
            self._decoder.head, states, self._targets[rows, : real.shape[1]][real]
        )
        loss, nll, lead = (z.new_zeros(real.shape).masked_scatter(real, s) for s in scores)
        if not self._greedy:
            # Any other sentence branches off at some token, and can only lose probability from
            # there. If the target's lead at that token exceeds the negative log-likelihood of its
            # remaining tokens, it is the mode, and stays at the top of a beam of any width.
            lead = lead - (nll.sum(1, keepdim=True) - nll.cumsum(1))
        return Fit(loss.sum(1), lead.masked_fill(~real, torch.inf).amin(1))


def token_scores(head: nn.Linear, states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each target's loss, its exact −log p, and its logit's lead over any other token."""
    if head.out_features <= LARGE_VOCABULARY:
        logits = head(states)  # [tokens, vocabulary]
        loss = F.cross_entropy(logits, targets, reduction="none")
        target, others = _split_off(logits.detach(), targets)
        return loss, loss.detach(), target - others.amax(1)
    target, others = _split_off(head(states.detach()), targets)
    rivals = others.topk(RIVALS)
    shortlist = torch.cat([targets[:, None], rivals.indices], dim=1)  # [tokens, 1 + RIVALS]
    logits = (F.embedding(shortlist, head.weight) @ states[:, :, None]).squeeze(2)
    if head.bias is not None:
        logits = logits + head.bias[shortlist]
    best = rivals.values[:, 0]
    rest = best + others.sub_(best[:, None]).exp_().sum(1).log()  # logsumexp, without a copy
    return -logits.log_softmax(1)[:, 0], F.softplus(rest - target), target - best


def _split_off(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the targets' logits, and `logits` itself with those set to −inf."""
    target = logits.gather(1, targets[:, None]).squeeze(1)
    return target, logits.scatter_(1, targets[:, None], -torch.inf)


@dataclass(frozen=True)
class Estimates:
    """These are the vectors that a search found, and the work that each took."""

    vectors: Tensor  # [sentences, dimension]: the first z that solved each, or else the likeliest
    evaluations: Rows  # [sentences]: how often the loss and its gradient were evaluated


def find_vectors(likelihood: Likelihood, start: Tensor, search: Search) -> Estimates:
    """Optimise one z for each sentence, from `start` [dimension], until it is solved."""
    tracker = _Tracker(likelihood, start, search.margin)
    with torch.enable_grad():
        {"adam": _adam, "cg": _conjugate_gradient}[search.optimiser](tracker, start, search)
    return Estimates(tracker.vectors, tracker.evaluations)


class _Tracker:
    """This evaluates vectors for an optimiser, and keeps each sentence's best one."""

    def __init__(self, likelihood: Likelihood, start: Tensor, margin: float) -> None:
        self.likelihood, self._margin, count = likelihood, margin, len(likelihood)
        self.vectors = start.repeat(count, 1)
        self.solved = np.zeros(count, dtype=bool)
        self.evaluations = np.zeros(count, dtype=np.int64)
        self._lowest = np.full(count, np.inf)

    def evaluate(self, z: Tensor, rows: Rows) -> tuple[NDArray[np.float32], Tensor]:
        """Return the losses [rows] at z [rows, dimension], and their gradients."""
        z = z.detach().requires_grad_()
        fit = self.likelihood(z, rows)
        losses, solved = fit.loss.detach().cpu().numpy(), (fit.margin >= self._margin).cpu().numpy()
        better = solved | (losses < self._lowest[rows])
        self.vectors[rows[better]] = z.detach()[better]
        self._lowest[rows[better]] = losses[better]
        self.evaluations[rows] += 1
        self.solved[rows] = solved
        if solved.all():
            return losses, torch.zeros_like(z)
        # A long sentence can overflow an LSTM's gradient. Momentum then carries z past the cliff.
        (gradient,) = torch.autograd.grad(fit.loss.sum(), z)
        return losses, gradient.nan_to_num(0.0, 0.0, 0.0)


def _adam(tracker: _Tracker, start: Tensor, search: Search) -> None:
    """Optimise all sentences at once. Adam is elementwise, so none affects another."""
    z = start.repeat(len(tracker.solved), 1)
    z.grad = torch.zeros_like(z)
    optimiser = torch.optim.Adam([z], search.learning_rate, _ADAM_BETAS, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.1, search.steps)
    progress = UnevenProgress("Searching for vectors", len(z))
    for _ in range(search.steps + 1):
        for rows in tracker.likelihood.batches(np.flatnonzero(~tracker.solved)):
            # Normalise the gradient, whose size swings by orders of magnitude between steps.
            z.grad[rows] = F.normalize(tracker.evaluate(z[rows], rows)[1])
        if tracker.solved.all():
            break
        progress.advance(int(tracker.solved.sum()) - progress.done)
        optimiser.step()
        schedule.step()
    progress.advance(len(z) - progress.done)


def _conjugate_gradient(tracker: _Tracker, start: Tensor, search: Search) -> None:
    """Run the paper's optimiser, SciPy's Polak-Ribière, on one sentence at a time."""
    from scipy.optimize import minimize

    def objective(z: NDArray[np.float64], row: int) -> tuple[float, NDArray[np.float64]]:
        # SciPy's float64 stays in NumPy, since Apple's GPUs don't support it.
        losses, gradients = tracker.evaluate(start.new_tensor(z[None]), np.array([row]))
        if tracker.solved[row]:
            raise _SolvedError
        return float(losses[0]), gradients[0].cpu().numpy().astype(np.float64)

    first = start.cpu().numpy().astype(np.float64)
    progress = Progress("Searching for vectors", len(tracker.solved))
    for row in range(len(tracker.solved)):
        with suppress(_SolvedError):
            minimize(objective, first, (row,), "CG", jac=True, options={"maxiter": search.steps})
        progress.advance()


class _SolvedError(Exception):
    """This leaves SciPy's loop once the sentence is solved, even from inside a line search."""


def beam_search(decoder: Decoder, columns: Tensor, beams: int, max_tokens: int) -> list[Tokens]:
    """Decode a sentence from each of `columns` [batch, k, d*]. One that is cut off has no EOS."""
    size = max(1, decoder.compute.batch_tokens // (_TOKENS_PER_HYPOTHESIS * beams))
    progress, sentences = Progress("Decoding", len(columns)), []
    strategy, bounds = (
        replace(UNCONSTRAINED, beams=beams, per_token=False),
        Bounds(decoder.end, max_tokens + 2),
    )
    for batch in columns.split(size):
        starts = torch.full((len(batch), 1), decoder.start, device=batch.device)
        sentences += write_tokens(_BiasedTokens(decoder, batch), starts, strategy, bounds)
        progress.advance(len(batch))
    return sentences


class _BiasedTokens:
    """This gives `write_tokens` a decoder's next-token logits, under each sentence's own bias."""

    def __init__(self, decoder: Decoder, columns: Tensor) -> None:
        self._decoder, self._columns = decoder, columns
        self._cache: Any = None

    def __call__(self, ids: Tensor) -> Tensor:
        states, self._cache = self._decoder.step(ids[:, -1], self._columns, self._cache)
        return self._decoder.head(states)

    def follow(self, parents: Rows) -> None:
        rows = torch.from_numpy(parents).to(self._columns.device)
        self._columns, self._cache = self._columns[rows], self._decoder.select(self._cache, rows)

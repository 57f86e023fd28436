"""Best-of-n sampling: write several drafts of each sentence, and keep the one that scores best."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from ldlm_core.models.seeds import derive_seed

Draft = TypeVar("Draft")


def draft_seeds(seeds: Sequence[int], count: int) -> list[int]:
    """Give each sentence `count` seeds, one for each draft. The first draft has the sentence's."""
    return [derive_seed(seed, draft) if draft else seed for seed in seeds for draft in range(count)]


def best_of(
    count: int,
    n: int,
    write: Callable[[list[int]], Sequence[Draft]],
    score: Callable[[Mapping[int, Sequence[Draft]]], Iterable[Sequence[float]]],
    enough: float = math.inf,
) -> list[Draft]:
    """Return the best of `count` drafts for each of n sentences. A tie goes to the earlier draft.

    `write` takes the numbers of drafts, of which sentence i has `count`, from i × count on. `score`
    takes drafts by their sentence, and scores each. A sentence gets no more drafts once one scores
    `enough`, so with that the drafts are written in rounds, which double in size.
    """
    if count == 1:
        return list(write(list(range(n))))
    best, pending, done = dict[int, tuple[float, Draft]](), list(range(n)), 0
    while pending and done < count:
        size = count if enough == math.inf else min(max(done, 1), count - done)
        drafts = write([row * count + done + own for row in pending for own in range(size)])
        groups = {row: drafts[at * size : (at + 1) * size] for at, row in enumerate(pending)}
        for (row, group), scores in zip(groups.items(), score(groups), strict=True):
            earlier = [best[row]] if done else []
            best[row] = max([*earlier, *zip(scores, group, strict=True)], key=lambda own: own[0])
        pending, done = [row for row in pending if best[row][0] < enough], done + size
    return [best[row][1] for row in range(n)]

"""Lay out the drafts of an edit.

Every control of the word model comes down to a *layout*: a sentence whose words are given, or None
where they are to be sampled. Given words are copied, never decoded, so they come back letter for
letter.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

Layout = Sequence[str | None]
Words = Sequence[str]

_OBJECTION = 3.0  # the log-odds at which a word is erased from half of the drafts
_WIDEN = 0.25  # the chance that an erased word takes a neighbour with it
_GROWTH = {-1: 0.15, 0: 0.5, 1: 0.25, 2: 0.1}  # the chance that a gap gains this many words


def erase(
    words: Words, objections: Any, kept: set[int], most: int, seed: int, longest: int | None
) -> Layout:
    """Erase at most `most` words, the likelier the more the guides object, and none of the `kept`.

    `objections` has log-odds for each word. Where it is None, random words are erased. Gaps then
    grow or shrink, up to `longest` words in all, unless that is None.
    """
    random, is_guided = default_rng(seed), objections is not None
    urges = 2 * ((objections if is_guided else 0) - _OBJECTION) + random.logistic(size=len(words))
    order = [index for index in np.argsort(-urges) if index not in kept]
    erased = [i for i in order if urges[i] > 0 or i == order[0] or not is_guided]
    sides = (i + side for i in erased for side in (-1, 1) if random.random() < _WIDEN)
    erased = list(dict.fromkeys([*erased, *(i for i in sides if i in order)]))[:most]
    layout = [None if index in erased else word for index, word in enumerate(words)]
    return layout if longest is None else _resized(layout, random, longest)


def has_room(layout: Layout, keywords: Sequence[Words]) -> bool:
    """Say whether the keywords fit, if each takes the first gap that is wide enough."""
    gaps = [len(list(run)) for is_given, run in groupby(layout, bool) if not is_given]
    for size in map(len, keywords):
        if (gap := next((i for i, room in enumerate(gaps) if room >= size), None)) is None:
            return False
        gaps[gap] -= size
    return True


def _resized(layout: Layout, random: Generator, longest: int) -> Layout:
    """Let each gap grow or shrink at random, as long as the sentence stays of a possible length."""
    resized = list[str | None]()
    for is_given, run in groupby(layout, bool):
        part = list(run)
        growth = 0 if is_given else random.choice(list(_GROWTH), p=list(_GROWTH.values()))
        resized += part if is_given else [None] * (len(part) + growth)
    return resized if 1 <= len(resized) <= longest else layout


def count_changes(source: Words, words: Words) -> int:
    """Count the words that an edit replaced, removed or added."""
    steps = SequenceMatcher(None, source, words, autojunk=False).get_opcodes()
    return sum(max(b - a, d - c) for kind, a, b, c, d in steps if kind != "equal")

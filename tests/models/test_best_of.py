"""Best-of-n sampling, against the plain maximum."""

import math

from hypothesis import given
from hypothesis import strategies as st

from ldlm_core.models.best_of import best_of, draft_seeds


@given(st.integers(1, 9), st.sampled_from([math.inf, 3]), st.data())
def test_rounds_choose_what_writing_every_draft_would(count, enough, data):
    row = st.lists(st.integers(0, 3), min_size=count, max_size=count)
    table, written = data.draw(st.lists(row, max_size=4)), []

    def write(numbers):
        written.extend(numbers)
        return [divmod(number, count) for number in numbers]

    def score(groups):
        assert all(own == row for row, group in groups.items() for own, _ in group)
        return [[table[row][draft] for row, draft in group] for group in groups.values()]

    best = best_of(count, len(table), write, score, enough)
    assert best == [(row, own.index(max(own))) for row, own in enumerate(table)]
    assert len(set(written)) == len(written)
    assert not any(number % count and table[number // count][0] >= enough for number in written)


def test_the_first_draft_has_its_sentences_seed_and_no_two_share_one():
    seeds = draft_seeds([5, 6], 3)
    assert seeds[::3] == [5, 6] and len(set(seeds)) == 6

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core.models.batching import TrainingOrder, batches_by_length


@given(st.lists(st.integers(1, 64), max_size=200), st.integers(64, 600))
def test_batches_hold_every_row_once_and_fit(lengths, max_tokens):
    batches = list(batches_by_length(lengths, max_tokens))
    assert sorted(row for rows in batches for row in rows) == list(range(len(lengths)))
    assert all(len(rows) * max(lengths[row] for row in rows) <= max_tokens for rows in batches)


def test_training_batches_waste_little_and_cover_the_corpus():
    lengths = np.random.default_rng(0).integers(5, 60, 3210)
    order = TrainingOrder(lengths, 32, seed=0)
    first, second = (np.stack([order.rows(100 * e + i) for i in range(100)]) for e in (0, 1))
    assert len(set(first.flat)) == 3200
    assert set(first.flat) != set(second.flat)
    assert lengths[first].sum() > 0.98 * 32 * lengths[first].max(1).sum()


def test_a_steps_rows_need_no_history():
    lengths = np.arange(100) % 7 + 1
    walked = TrainingOrder(lengths, 8, seed=3)
    rows = [walked.rows(step) for step in range(30)]
    assert (TrainingOrder(lengths, 8, seed=3).rows(29) == rows[29]).all()

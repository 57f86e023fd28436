import numpy as np
import pytest
import torch

from ldlm_core.study.experiment.building import choose_compute
from notebooks.helpers.benchmark.steps import typical_batches
from notebooks.helpers.benchmark.timing import Work, alternate, working_memory


def test_the_sides_take_turns(config):
    calls = []
    sides = {name: Work(lambda name=name: calls.append(name), 1) for name in "ab"}
    alternate("Timing", sides, 3, choose_compute(config))
    assert "".join(calls) == "ababab"


@pytest.mark.parametrize("batch_size", [10, 750])
def test_timed_batches_have_the_corpus_mean_length(batch_size):
    lengths = np.sort(np.random.default_rng(0).gamma(4, 6, 3000).astype(int) + 1)
    chosen = typical_batches(np.arange(3000).reshape(-1, batch_size), lengths)
    assert lengths[np.concatenate(chosen)].mean() == pytest.approx(lengths.mean(), rel=0.03)


def test_working_memory_is_the_peak_of_live_tensors(config):
    def two_at_a_time():
        for _ in range(5):
            torch.ones(10**6).neg()

    assert working_memory(two_at_a_time, choose_compute(config)) == pytest.approx(0.008, rel=0.01)

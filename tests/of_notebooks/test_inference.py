from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ldlm_core import InputError
from notebooks.helpers import inference


@pytest.fixture
def turns(monkeypatch):
    """List the round of each timing, and time nothing."""
    taken = []

    def time(config, run, n, timing):
        taken.append(len(timing["seconds"]))
        timing["seconds"].append(1.0)

    monkeypatch.setattr(inference, "_time", time)
    monkeypatch.setattr(inference, "_described", lambda *_: {})
    return taken


def time_cells(names, config, folder):
    inference.time_grid(SimpleNamespace(cells=dict.fromkeys(names, config)), folder, 4, 2, "cpu")


def test_cells_are_timed_in_rounds_and_afresh_when_they_change(turns, config, tmp_path):
    for names in ("ab", "ab", "abc"):
        time_cells(names, config, tmp_path)
    assert turns == [0, 0, 1, 1, *[0, 0, 0, 1, 1, 1]]


def test_two_processors_of_one_name_get_a_record_each(turns, config, tmp_path, monkeypatch):
    capabilities = dict(torch.cpu.get_capabilities())
    for cache in (1, 2, 1):
        changed = {**capabilities, "l2_cache_size": cache}
        monkeypatch.setattr(torch.cpu, "get_capabilities", changed.copy)
        time_cells("a", config, tmp_path)
    assert turns == [0, 1, 0, 1]
    assert len(list(tmp_path.glob("inference/*.json"))) == 2


def test_another_latent_space_is_refused(sentence_run, tmp_path):
    with pytest.raises(InputError, match="needs latent='tokens'"):
        time_cells("a", sentence_run.config, tmp_path)


@pytest.mark.parametrize("decoding", ["greedy", "beam"])
@pytest.mark.parametrize("is_trained", [True, False])
def test_any_weights_decode_to_the_latents_mean_length(finished_run, decoding, is_trained):
    config = finished_run.config.replace(decoding=decoding)
    model, lengths = inference.fixed_work(config, finished_run.path if is_trained else None, 4)
    model.autoencoder.detokenize = lambda sentences: list(map(len, sentences))
    # The decoder's start token is the one that isn't written.
    assert inference.write_fixed(model, lengths) == [round(np.mean(lengths)) - 1] * 4

"""The templates on which infilling is scored, and the fitted Gaussian that serves as a floor."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import load_run
from ldlm_core.evaluation.control import cut_gaps, keeps_words
from ldlm_core.models.batching import length_mask
from ldlm_core.models.seeds import SentenceNoise
from ldlm_core.study.experiment.controls import fitted_gaussian


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("The film is long but good.", True),
        ("The films is long but good.", False),
        ("But the film is long, The end.", False),
        ("The film is long but good", False),
    ],
)
def test_kept_words_must_be_whole_and_in_order(text, kept):
    assert keeps_words("The film is ___ but ___.", text) is kept


@given(st.integers(4, 20), st.integers(0, 999))
def test_a_template_has_two_gaps_and_fits_its_sentence(count, seed):
    text = " ".join(f"w{number}" for number in range(count))
    template = cut_gaps(text, np.random.default_rng(seed))
    assert template.count("___") == 2
    assert re.fullmatch(template.replace("___", ".+"), text)


def test_the_fitted_gaussian_has_the_latents_moments(finished_run, demo):
    model, texts = load_run(finished_run.path, device="cpu").model, demo.train["text"].tolist()
    real = model.encode_each(texts)
    lengths = [len(x) for x in real]
    noise, mask = SentenceNoise(range(len(real)), lengths, 48, model.device), length_mask(lengths)
    drawn = fitted_gaussian(model, demo)(noise(), mask)
    first = torch.stack([x[0] for x in real])
    torch.testing.assert_close(drawn[:, 0].mean(0), first.mean(0), atol=0.12, rtol=0)
    torch.testing.assert_close(
        torch.cov(drawn[mask].T), torch.cov(torch.cat(real).T), atol=0.08, rtol=0
    )

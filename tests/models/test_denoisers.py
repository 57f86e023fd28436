import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode
from transformers.models.t5.modeling_t5 import T5Attention

from ldlm_core.models.batching import length_mask
from ldlm_core.models.denoisers import (
    CheapDropout,
    Shape,
    ThesisDenoiser,
    count_parameters,
    relative_buckets,
)
from ldlm_core.models.latent_diffusion import DENOISERS
from ldlm_core.models.seeds import seeded
from notebooks.helpers.benchmark.steps import randomise, token_flops


@pytest.fixture(scope="module", params=["thesis", "compact"])
def denoiser(request):
    randomise(denoiser := DENOISERS[request.param](Shape(16, 64, classes=2, dim=128, layers=2)))
    return denoiser.eval()


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(
    ("dim", "layers", "millions"),
    [
        (384, 10, 45.82),
        (512, 10, 81.01),
        (512, 11, 88.36),
        (640, 10, 126.17),
        (640, 11, 137.65),
        (768, 12, 214.34),
    ],
)
def test_parameter_counts_are_the_published_models(dim, layers, millions):
    with torch.device("meta"):
        denoiser = ThesisDenoiser(Shape(768, 64, classes=2, dim=dim, layers=layers))
    assert round(count_parameters(denoiser) / 1e6, 2) == millions


def test_relative_buckets_are_t5s():
    offsets = torch.arange(200)[None, :] - torch.arange(200)[:, None]
    assert torch.equal(relative_buckets(200), T5Attention._relative_position_bucket(offsets))


def test_a_new_denoiser_estimates_zero():
    denoiser = ThesisDenoiser(Shape(16, 64, classes=0, dim=64, layers=1))
    x = denoiser(noise(1, 4, 16), torch.tensor([5]), length_mask([4]), torch.tensor([0]))
    assert x.count_nonzero() == 0


@given(st.lists(st.integers(1, 20), min_size=2, max_size=5), st.booleans())
def test_padding_and_neighbours_dont_change_an_estimate(denoiser, lengths, self_conditioned):
    n, mask = len(lengths), length_mask(lengths)
    z, previous = (noise(*mask.shape, 16, seed=seed) for seed in (1, 2))
    z[~mask] = previous[~mask] = 1e3
    t, labels = torch.arange(n) * 200, torch.arange(n) % 3
    together = denoiser(z, t, mask, labels, previous if self_conditioned else None)
    for i, length in enumerate(lengths):
        own = slice(i, i + 1), slice(length)
        estimate = previous[own] if self_conditioned else None
        alone = denoiser(z[own], t[i : i + 1], mask[own], labels[i : i + 1], estimate)
        torch.testing.assert_close(alone, together[own], atol=1e-4, rtol=0)


def test_time_label_and_estimate_each_matter(denoiser):
    z, mask = noise(1, 5, 16), length_mask([5])

    def estimate(t=10, label=0, previous=None):
        return denoiser(z, torch.tensor([t]), mask, torch.tensor([label]), previous)

    for other in (estimate(t=900), estimate(label=1), estimate(label=2), estimate(previous=z)):
        assert (other - estimate()).abs().max() > 1e-3


@pytest.mark.parametrize("with_estimate", [False, True])
def test_token_flops_agree_with_pytorchs_counter(denoiser, with_estimate):
    def linear_flops(length):
        z, one = noise(1, length, 16), torch.tensor([1])
        with FlopCounterMode(display=False) as counter:
            denoiser(z, one, length_mask([length]), one, z if with_estimate else None)
        counts = counter.get_flop_counts()["Global"]
        return counts[torch.ops.aten.mm] + counts[torch.ops.aten.addmm]

    assert linear_flops(9) - linear_flops(8) == token_flops(denoiser, with_estimate)


def test_cheap_dropout_drops_its_share_and_keeps_the_mean():
    dropout, x = CheapDropout(0.1), torch.ones(999, 201)
    with seeded(0, x.device):
        first, second = dropout(x), dropout(x)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert first.mean().item() == pytest.approx(1, abs=0.004)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.01, abs=0.001)
    assert torch.equal(dropout.eval()(x), x)

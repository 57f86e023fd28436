import pytest
import torch

from ldlm_core.models.muon import Muon, orthogonalise


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_singular_values_go_near_1_and_the_vectors_stay(shape):
    left, _, right = torch.linalg.svd(noise(*shape), full_matrices=False)
    inner = left.T @ orthogonalise(noise(*shape)) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < inner.diag().min() <= inner.diag().max() < 1.25


def test_it_steps_as_pytorchs_muon_does():
    ours, theirs = (torch.nn.Parameter(noise(16, 48)) for _ in range(2))
    rates = {"lr": 0.1, "weight_decay": 0.1}
    optimisers = (
        Muon([{"params": [ours], **rates}], torch.float32),
        torch.optim.Muon([theirs], **rates, adjust_lr_fn="match_rms_adamw"),
    )
    for step in range(1, 6):
        for weight, optimiser in zip((ours, theirs), optimisers, strict=True):
            weight.grad = noise(16, 48, seed=step)
            optimiser.step()
    assert (ours - noise(16, 48)).abs().max() > 0.2
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)  # theirs iterates in bf16

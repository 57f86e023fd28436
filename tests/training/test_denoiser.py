import numpy as np
import pytest
import torch
from transformers import get_cosine_schedule_with_warmup

from ldlm_core import Config, InputError
from ldlm_core.denoisers import DENOISERS, Shape
from ldlm_core.diffusion import Batch, Diffusion, alphas, diffusion_loss, linear, sentence_distance
from ldlm_core.experiment.pipeline import Experiment
from ldlm_core.latents.space import choose_compute
from ldlm_core.runtime.batching import length_mask
from ldlm_core.runtime.device import seeded
from ldlm_core.training.denoiser import DataLoader, DenoiserTrainer, Normaliser, ema_decay
from ldlm_core.training.loop import warm_cosine

LENGTHS, ROWS = [3, 5, 6, 6], np.arange(4)
X = torch.randn(4, 6, 8, generator=torch.Generator().manual_seed(0))


class Latents:
    lengths = np.array(LENGTHS)

    def read(self, rows):
        return X[rows, : self.lengths[rows].max()], length_mask(self.lengths[rows])


def new_trainer(**changes):
    config = Config(preset="smoke", batch_size=4, device="cpu", precision="fp32").replace(**changes)
    with seeded(0, torch.device("cpu")):
        denoiser = DENOISERS[config.denoiser](Shape(8, 32, 2, config.dim, 1, config.dropout))
    unscaled = Normaliser(torch.zeros(8), torch.ones(()))
    loader = DataLoader(Latents(), ROWS % 2, unscaled, choose_compute(config))
    return DenoiserTrainer(config, Diffusion(denoiser, alphas(linear), 2), loader, loader)


@pytest.mark.parametrize(("loss", "expected"), [("l1", [2, 2]), ("l2", [4, 5])])
def test_the_loss_is_a_mean_over_each_sentences_real_tokens(loss, expected):
    x = torch.tensor([[[2.0], [99.0]], [[-1.0], [3.0]]])
    assert sentence_distance(x * 0, x, length_mask([1, 2]), loss).tolist() == expected


def test_timesteps_are_uniform_and_a_tenth_of_labels_are_hidden():
    seen, mask = [], length_mask([1] * 5000)
    recording = Diffusion(lambda z, *rest: seen.extend(rest) or z, alphas(linear), null_class=2)
    with seeded(0, mask.device):
        batch = Batch(torch.zeros(5000, 1, 1), mask, torch.ones(5000, dtype=int))
        diffusion_loss(recording, batch, "l1", label_dropout=0.1, self_condition=False)
    t, _, labels, _ = seen
    assert (t // 250).bincount().tolist() == pytest.approx([1250] * 4, rel=0.08)
    assert labels.bincount().tolist() == pytest.approx([0, 4500, 500], abs=60)


def self_conditioned_steps(trainer, steps):
    return [
        step
        for step in range(steps)
        if setattr(trainer, "steps_done", step) or trainer.self_conditions()
    ]


def test_half_of_the_steps_self_condition():
    assert len(self_conditioned_steps(new_trainer(), 2000)) == pytest.approx(1000, abs=70)
    assert not self_conditioned_steps(new_trainer(self_conditioning=False), 50)


def test_the_rate_follows_transformers_cosine_schedule():
    optimiser = torch.optim.SGD([torch.zeros(1)])
    theirs = get_cosine_schedule_with_warmup(optimiser, 10, 100).lr_lambdas[0]
    # Ours starts warming up a step sooner, so that the first update isn't wasted.
    expected = [theirs(step + (step < 10)) for step in range(100)]
    assert [warm_cosine(step, 10, 100) for step in range(100)] == pytest.approx(expected)


def test_the_average_copies_then_slows_to_its_cap():
    decays = [ema_decay(step, 0.9999) for step in (1, 100, 115, 10**7)]
    assert decays == pytest.approx([0, 0, 1 - 16**-0.75, 0.9999])


def test_the_average_is_of_the_weights():
    trainer = new_trainer(steps=200)
    trainer.steps_done = 114
    trainer.step(ROWS)  # the output layer starts at zero
    expected = trainer.diffusion.denoiser.output.weight.detach() * 16**-0.75
    assert expected.count_nonzero()
    torch.testing.assert_close(trainer.average.output.weight, expected)


def test_biases_and_norms_dont_decay():
    trainer = new_trainer()
    decay = {
        id(w): g["weight_decay"]
        for g in trainer.optimisers["optimiser"].param_groups
        for w in g["params"]
    }
    for name, weight in trainer.diffusion.denoiser.named_parameters():
        assert decay[id(weight)] == (0 if name.endswith((".bias", "norm.weight")) else 0.01)


def test_accumulating_gradients_changes_nothing(monkeypatch):
    """The random numbers are fixed, since micro-batches would draw them in another order."""
    monkeypatch.setattr(torch, "randint", lambda high, size: torch.full(size, 400))
    monkeypatch.setattr(torch, "randn_like", torch.cos)
    settings = {"dropout": 0, "label_dropout": 1e-9}
    whole, split = new_trainer(**settings), new_trainer(**settings, batch_tokens=32)
    assert [len(list(own.training_batches(ROWS))) for own in (whole, split)] == [1, 2]
    for _ in range(6):
        loss = whole.step(ROWS)
        torch.testing.assert_close(split.step(ROWS), loss)
    torch.testing.assert_close(split.state(), whole.state(), atol=2e-4, rtol=0)


def test_bf16_trains_every_weight_on_self_conditioned_steps():
    """Autocast caches the weights it casts, and a cast made without gradient would cut them off."""
    trainer = new_trainer(precision="bf16")
    trainer.steps_done = self_conditioned_steps(trainer, 20)[0]
    trainer.step(ROWS)
    weights = trainer.diffusion.denoiser.named_parameters()
    assert [n for n, w in weights if w not in trainer.optimisers["optimiser"].state] == [
        "no_estimate.weight"
    ]


def test_muon_resumes_from_its_state():
    whole, resumed = (new_trainer(denoiser="compact", optimiser="muon") for _ in range(2))
    for _ in range(3):
        whole.step(ROWS)
    resumed.restore(whole.state(), [])
    for trainer in (whole, resumed):
        trainer.step(ROWS)
    assert any(name.startswith("muon.") for name in whole.state())
    torch.testing.assert_close(resumed.state(), whole.state(), atol=0, rtol=0)


def test_training_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    new_trainer().step(ROWS)
    assert torch.equal(torch.get_rng_state(), before)


def test_divergence_blames_no_rate_of_a_frozen_encoder():
    assert "encoder_learning_rate" not in new_trainer(encoder_learning_rate=1e-3).remedy


def test_a_denoiser_too_large_for_the_machine_is_refused_before_it_is_made(config):
    with pytest.raises(InputError, match=r"dim=16384 and layers=100 takes over [\d,]+ GB"):
        Experiment(config.replace(dim=16_384, layers=100))

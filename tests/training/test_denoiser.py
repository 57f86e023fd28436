from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import get_cosine_schedule_with_warmup

from ldlm_core import Config, InputError
from ldlm_core.diffusion import Batch, draw_conditions, sentence_distance
from ldlm_core.experiment.parts import choose_compute, new_diffusion
from ldlm_core.experiment.pipeline import Experiment
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import length_mask
from ldlm_core.training.denoiser import DenoiserTrainer, Recipe, ema_decay
from ldlm_core.training.loop import warm_cosine

LENGTHS, ROWS = [3, 5, 6, 6], [0, 1, 2, 3]
X = torch.randn(4, 6, 8, generator=torch.Generator().manual_seed(0))


def batch(rows):
    lengths = [LENGTHS[row] for row in rows]
    x = X[rows, : max(lengths)]
    return Batch(x, length_mask(lengths), lengths, [row % 2 for row in rows], seeds=rows)


def new_trainer(parts=(ROWS,), **changes):
    """Each step takes the whole of X, in these parts."""
    config = Config(preset="smoke", batch_size=4, device="cpu", precision="fp32").replace(**changes)
    feed = SimpleNamespace(
        weights={}, lengths=np.array(LENGTHS), training_parts=lambda *_: map(batch, parts)
    )
    diffusion = new_diffusion(config, SimpleNamespace(width=8, max_length=32), classes=2)
    return DenoiserTrainer(diffusion, feed, config.pick(Recipe), choose_compute(config))


@pytest.mark.parametrize(("loss", "expected"), [("l1", [2, 2]), ("l2", [4, 5])])
def test_the_loss_is_a_mean_over_each_sentences_real_tokens(loss, expected):
    x = torch.tensor([[[2.0], [99.0]], [[-1.0], [3.0]]])
    assert sentence_distance(x * 0, x, length_mask([1, 2]), loss).tolist() == expected


def test_timesteps_are_uniform_and_a_tenth_of_labels_are_hidden():
    many = Batch(X, X, [], [1] * 5000, range(5000))
    t, labels = draw_conditions(many, null_class=2, label_dropout=0.1)
    assert (t // 250).bincount().tolist() == pytest.approx([1250] * 4, rel=0.08)
    assert labels.bincount().tolist() == pytest.approx([0, 4500, 500], abs=60)


def test_half_of_the_steps_self_condition():
    on, off = Config(), Config(self_conditioning=False)
    assert sum(on.pick(Recipe).self_conditions(step) for step in range(2000)) == pytest.approx(
        1000, abs=70
    )
    assert not any(off.pick(Recipe).self_conditions(step) for step in range(50))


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


def test_accumulating_gradients_changes_nothing():
    whole, split = new_trainer(dropout=0), new_trainer([[0], [1, 2, 3]], dropout=0)
    for _ in range(6):
        loss = whole.step(ROWS)
        torch.testing.assert_close(split.step(ROWS), loss)
    torch.testing.assert_close(split.state(), whole.state(), atol=2e-4, rtol=0)


def test_bf16_trains_every_weight_on_self_conditioned_steps():
    """Autocast caches the weights it casts, and a cast made without gradient would cut them off."""
    trainer = new_trainer(precision="bf16")
    trainer.steps_done = next(s for s in range(20) if trainer.recipe.self_conditions(s))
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


@pytest.mark.parametrize("denoiser", ["thesis", "compact"])
def test_batch_tokens_leaves_the_weights_as_they_are_under_dropout(config, denoiser, monkeypatch):
    def trained(batch_tokens):
        monkeypatch.setenv("LDLM_RUNS_DIR", f"{storage.runs_dir()}-{batch_tokens}")
        own = config.replace(dropout=0.3, denoiser=denoiser, batch_tokens=batch_tokens, steps=8)
        (experiment := Experiment(own.replace(learning_rate=1e-2, warmup_steps=0))).train()
        return [row["loss"] for row in storage.read_lines(experiment.path / "history.jsonl")]

    assert trained(40) == pytest.approx(trained(0), rel=1e-4)


def test_a_denoiser_too_large_for_the_machine_is_refused_before_it_is_made(config):
    with pytest.raises(InputError, match=r"dim=16384 and layers=100 takes over [\d,]+ GB"):
        Experiment(config.replace(dim=16_384, layers=100))

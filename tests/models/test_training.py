import pytest
import torch
from transformers import get_cosine_schedule_with_warmup

from ldlm_core import InputError
from ldlm_core.models.batching import length_mask
from ldlm_core.models.diffusion import Batch, sentence_distance
from ldlm_core.models.examples import Examples
from ldlm_core.models.loop import warm_cosine
from ldlm_core.models.seeds import seeded
from ldlm_core.models.training import Recipe, ema_decay, training_loop
from ldlm_core.study.experiment.pipeline import Experiment


@pytest.fixture
def new_loop(model_of, tiny, demo):
    """Gives a model of four sentences, its loop and its moving average."""

    def start(steps=40, optimiser="adamw", **changes):
        model = model_of(tiny["bart"], demo.labels, **changes)
        dataset = model.dataset(Examples(demo.train["text"][:4].tolist(), demo.train["label"][:4]))
        recipe = Recipe(steps, 4, optimiser=optimiser, learning_rate=3e-3, warmup_steps=5)
        return model, *training_loop(model, model.loss, dataset, recipe)

    return start


@pytest.mark.parametrize(("loss", "expected"), [("l1", [2, 2]), ("l2", [4, 5])])
def test_the_loss_is_a_mean_over_each_sentences_real_tokens(loss, expected):
    x = torch.tensor([[[2.0], [99.0]], [[-1.0], [3.0]]])
    assert sentence_distance(x * 0, x, length_mask([1, 2]), loss).tolist() == expected


def test_timesteps_are_uniform_and_a_tenth_of_labels_are_hidden(new_loop):
    seen, model, x = [], new_loop()[0], torch.zeros(5000, 1, 48)
    model.denoiser.forward = lambda z, *rest: seen.extend(rest) or z
    ones = torch.ones(5000, dtype=int)
    with seeded(0, x.device):
        model.loss(Batch(x, length_mask(ones), ones, ones, x, self_condition=False))
    t, _, labels, _ = seen
    assert (t // 250).bincount().tolist() == pytest.approx([1250] * 4, rel=0.08)
    assert labels.bincount().tolist() == pytest.approx([0, 4500, 500], abs=60)


def self_conditioned_steps(loop, steps):
    return [step for step in range(steps) if next(loop.batches(step))[0].self_condition]


def test_half_of_the_steps_self_condition(new_loop):
    assert len(self_conditioned_steps(new_loop()[1], 2000)) == pytest.approx(1000, abs=70)


@pytest.mark.parametrize(("is_on", "passes"), [(True, 300), (False, 200)])
def test_a_loop_of_your_own_self_conditions_on_half_of_its_batches(new_loop, is_on, passes):
    model, calls = new_loop(self_conditioning=is_on)[0], []
    model.denoiser.register_forward_hook(lambda *_: calls.append(1))
    batch = model.encode(["The film."])
    with seeded(0, model.device):
        for _ in range(200):
            model.loss(batch)
    assert len(calls) == pytest.approx(passes, abs=20 * is_on)


def test_the_rate_follows_transformers_cosine_schedule():
    optimiser = torch.optim.SGD([torch.zeros(1)])
    theirs = get_cosine_schedule_with_warmup(optimiser, 10, 100).lr_lambdas[0]
    # Ours starts warming up a step sooner, so that the first update isn't wasted.
    expected = [theirs(step + (step < 10)) for step in range(100)]
    assert [warm_cosine(step, 10, 100) for step in range(100)] == pytest.approx(expected)


def test_the_average_copies_then_slows_to_its_cap():
    decays = [ema_decay(step, 0.9999) for step in (1, 100, 115, 10**7)]
    assert decays == pytest.approx([0, 0, 1 - 16**-0.75, 0.9999])


def test_the_average_is_of_the_weights(new_loop):
    model, loop, average = new_loop(steps=200)
    loop.steps_done = 114
    loop.step()  # the output layer starts at zero
    live = model.denoiser.output.weight.detach().clone()
    assert live.count_nonzero()
    with average.applied():
        torch.testing.assert_close(model.denoiser.output.weight.detach(), live * 16**-0.75)
    assert torch.equal(model.denoiser.output.weight, live) and model.denoiser.training


def test_biases_and_norms_dont_decay(new_loop):
    model, loop, _ = new_loop()
    groups = loop.optimisers["optimiser"].param_groups
    decay = {weight: group["weight_decay"] for group in groups for weight in group["params"]}
    assert decay.keys() == set(model.denoiser.parameters())
    for name, weight in model.denoiser.named_parameters():
        assert decay[weight] == (0 if name.endswith((".bias", "norm.weight")) else 0.01)


def test_accumulating_gradients_changes_nothing(new_loop, monkeypatch):
    """The random numbers are fixed, since micro-batches would draw them in another order."""
    monkeypatch.setattr(torch, "randint", lambda high, size, **_: torch.full(size, 400))
    monkeypatch.setattr(torch, "randn_like", torch.cos)
    settings = {"dropout": 0, "label_dropout": 1e-9}
    whole, split = new_loop(**settings)[1], new_loop(**settings, batch_tokens=32)[1]
    assert [len(list(own.batches(0))) for own in (whole, split)] == [1, 2]
    for _ in range(6):
        loss = whole.step()
        torch.testing.assert_close(split.step(), loss)
    torch.testing.assert_close(split.state(), whole.state(), atol=2e-4, rtol=0)


def test_bf16_trains_every_weight_on_self_conditioned_steps(new_loop):
    """Autocast caches the weights it casts, and a cast made without gradient would cut them off."""
    model, loop, _ = new_loop(precision="bf16")
    loop.steps_done = self_conditioned_steps(loop, 20)[0]
    loop.step()
    weights, state = model.denoiser.named_parameters(), loop.optimisers["optimiser"].state
    assert [name for name, weight in weights if weight not in state] == ["no_estimate.weight"]


def test_muon_resumes_from_its_state(new_loop):
    whole, resumed = (new_loop(optimiser="muon", denoiser="compact")[1] for _ in range(2))
    for _ in range(3):
        whole.step()
    resumed.restore(whole.state(), [])
    for loop in (whole, resumed):
        loop.step()
    assert any(name.startswith("muon.") for name in whole.state())
    torch.testing.assert_close(resumed.state(), whole.state(), atol=0, rtol=0)


def test_training_leaves_the_global_generator_alone(new_loop):
    loop, before = new_loop()[1], torch.get_rng_state()
    loop.step()
    assert torch.equal(torch.get_rng_state(), before)


def test_divergence_blames_no_rate_of_a_frozen_encoder(new_loop):
    assert "encoder_learning_rate" not in new_loop(encoder_learning_rate=1e-3)[1].remedy


def test_a_denoiser_too_large_for_the_machine_is_refused_before_it_is_made(config):
    with pytest.raises(InputError, match=r"dim=16384 and layers=100 takes over [\d,]+ GB"):
        Experiment(config.replace(dim=16_384, layers=100))

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ldlm_core import Config, Experiment, InputError, load_run, run_experiment
from ldlm_core.models.adaptation import Adaptation, AdaptingEncoder, standardised
from ldlm_core.models.examples import Examples
from ldlm_core.models.training import Recipe, read_batches, training_loop
from ldlm_core.study.experiment.building import adaptation_of

ROWS = np.arange(16)


@pytest.fixture
def adapting(model_of, tiny, demo):
    """Gives an adapting encoder and its loop of 20 steps, whose `batch_at` always reads ROWS."""

    def start(warmup_steps=5, **settings):
        model, examples = model_of(tiny["bart"]), Examples(demo.train["text"][:128].tolist())
        model.prepare(examples)
        encoder = AdaptingEncoder(Adaptation(**settings), model, 20, 0, examples, None)
        recipe, dataset = (
            Recipe(20, 16, learning_rate=3e-3, warmup_steps=warmup_steps),
            model.dataset(examples),
        )
        loop, _ = training_loop(model, encoder.extend(model.loss), dataset, recipe, encoder)

        def batch_at(step):
            """Return the batch that the model's loss would be given, and the extended loss."""
            seen, ((batch, _),) = [], read_batches(model, dataset, ROWS, False, encoder, step)
            loss = encoder.extend(lambda own: seen.append(own) or torch.zeros(()))(batch)
            return seen[0], loss

        return SimpleNamespace(encoder=encoder, step=loop.step, batch_at=batch_at)

    return start


def test_the_thesis_adapts_throughout_and_a_laptop_in_the_middle():
    thesis = adaptation_of(Config(preset="thesis", lora=True))
    assert thesis == Adaptation(lora_rank=8, learning_rate=0)
    assert thesis.steps(50_000) == range(50_000)
    assert Adaptation(share=0.2).steps(100) == range(40, 60)
    assert len(Adaptation(share=0.01).steps(3)) == 1


@pytest.mark.parametrize("changes", [{}, {"unfreeze_layers": 1}])
def test_the_chosen_weights_move_and_no_others(adapting, changes):
    own = adapting(**changes)
    before = {weight: weight.detach().clone() for weight in own.encoder.live.parameters()}
    for _ in range(3):
        own.step()
    moved = {weight for weight, start in before.items() if not torch.equal(weight, start)}
    assert moved <= set(own.encoder.weights.values())
    assert moved >= {weight for weight in own.encoder.weights.values() if weight.ndim == 2}


@pytest.mark.parametrize(("own_rate", "expected"), [(0, 3e-3), (1e-5, 1e-5)])
def test_the_adapters_share_the_rate_or_have_their_own(adapting, own_rate, expected):
    own = adapting(learning_rate=own_rate, warmup_steps=1, lora_rank=5)
    own.step()
    b = next(weight for name, weight in own.encoder.weights.items() if name.endswith("lora_b"))
    assert b.shape[1] == 5
    assert b.abs().max().item() == pytest.approx(expected, rel=0.01)  # Adam's first step


def test_the_stable_objective_stops_the_target_and_warms_up_the_input(adapting):
    own = adapting()

    def input_gradient(step):
        batch, penalty = own.batch_at(step)
        assert not batch.target.requires_grad
        assert penalty.requires_grad and penalty == 0  # it moves the encoder, and not the log
        gradients = torch.autograd.grad(batch.x[..., 0].sum(), list(own.encoder.weights.values()))
        return torch.nn.utils.get_total_norm(gradients).item()

    shares = np.array([input_gradient(step) for step in (0, 2, 5, 19)]) / input_gradient(19)
    assert shares.tolist() == pytest.approx([0, 0.4, 1, 1], abs=1e-4)


def test_the_naive_objective_collapses_and_the_stable_one_holds(config, caplog):
    config = config.replace(lora=True, steps=150, adapt_share=1, encoder_learning_rate=1e-2)
    stable = run_experiment(config)
    assert "COLLAPSED" not in caplog.text
    naive = run_experiment(config.replace(encoder_objective="naive"))
    assert caplog.text.count("COLLAPSED") == 1
    assert (stable.result["failure"], naive.result["failure"]) == (None, "collapsed")
    held, collapsed = stable.history.iloc[-1], naive.history.iloc[-1]
    assert collapsed["loss"] < held["loss"]
    assert collapsed["round_trip"] < 0.1 < 0.9 < held["round_trip"]
    exact = naive.scores.query("metric == 'round_trip_exact'").set_index("variant")["value"]
    assert exact["model"] < 0.1 < 0.9 < exact["frozen_encoder"]


def test_training_goes_on_from_the_merged_encoders_latents(adapting):
    own = adapting(share=0.5, learning_rate=1e-2)  # steps 5 to 14
    for _ in range(15):
        own.step()
    frozen, live, cached = (own.batch_at(step)[0] for step in (0, 14, 15))
    alike = standardised(cached.x, frozen.x, live.mask)  # a live batch has its own statistics
    torch.testing.assert_close(alike[live.mask], live.x[live.mask], atol=1e-2, rtol=0)
    assert (cached.x - live.x)[live.mask].std() < 0.1
    assert (cached.x - frozen.x).abs().max() > 0.1


@pytest.mark.parametrize("changes", [{"lora": True}, {"unfreeze_layers": 2}])
def test_an_adapted_run_saves_and_loads(config, autoencoder, tmp_path, changes):
    run = run_experiment(config.replace(adapt_share=0.5, **changes))
    shutil.rmtree(tmp_path / "cache")
    moved = load_run(shutil.move(run.path, tmp_path / "moved"), device="cpu")
    assert moved.generate(10) == moved.samples["text"][:10].tolist()
    updates = moved.model.parts.updates
    assert moved.result["parameters"]["encoder_trained"] == sum(map(torch.numel, updates.values()))
    tokens = autoencoder.token_batch(["We loved this witty film."])
    loaded = moved.model.autoencoder.encode(*tokens)
    assert torch.equal(loaded, autoencoder.reloaded(updates).encode(*tokens))
    assert not torch.equal(loaded, autoencoder.encode(*tokens))


def test_settings_that_clash_or_do_nothing_are_refused(config):
    with pytest.raises(InputError, match="only one"):
        Config(lora="true", unfreeze_layers=2)
    with pytest.raises(InputError, match="lora_rank has no effect without lora"):
        Experiment(config.replace(lora="false", lora_rank=4))

import shutil

import numpy as np
import pytest
import torch

from ldlm_core import Config, Experiment, InputError, load_run, run_experiment
from ldlm_core.latents.adaptation import adapting_steps

ROWS = np.arange(16)


@pytest.fixture
def adapting(config, demo, autoencoder):
    def start(**changes):
        own = config.replace(**{"lora": True, "adapt_share": 1, **changes})
        return autoencoder.new_trainer(own, autoencoder.new_diffusion(2), demo, demo.labels)

    return start


def batch_at(trainer, step):
    trainer.steps_done = step
    (batch,) = trainer.training_batches(ROWS)
    return batch


def test_the_thesis_adapts_throughout_and_a_laptop_in_the_middle():
    thesis = Config(preset="thesis", lora=True)
    assert adapting_steps(thesis) == range(50_000)
    assert (thesis.lora_rank, thesis.encoder_learning_rate) == (8, 0)
    assert adapting_steps(Config(steps=100, adapt_share=0.2)) == range(40, 60)
    assert len(adapting_steps(Config(steps=3, adapt_share=0.01))) == 1


@pytest.mark.parametrize("changes", [{}, {"lora": False, "unfreeze_layers": 1}])
def test_the_chosen_weights_move_and_no_others(adapting, changes):
    trainer = adapting(**changes)
    before = {weight: weight.detach().clone() for weight in trainer.live.model.parameters()}
    for _ in range(3):
        trainer.step(ROWS)
    moved = {weight for weight, start in before.items() if not torch.equal(weight, start)}
    assert moved <= set(trainer.encoder_weights.values())
    assert moved >= {weight for weight in trainer.encoder_weights.values() if weight.ndim == 2}


@pytest.mark.parametrize(("own_rate", "expected"), [(0, 3e-3), (1e-5, 1e-5)])
def test_the_adapters_share_the_rate_or_have_their_own(adapting, own_rate, expected):
    trainer = adapting(encoder_learning_rate=own_rate, warmup_steps=1, lora_rank=5)
    trainer.step(ROWS)
    b = next(weight for name, weight in trainer.encoder_weights.items() if name.endswith("lora_b"))
    assert b.shape[1] == 5
    assert b.abs().max().item() == pytest.approx(expected, rel=0.01)  # Adam's first step


def test_the_stable_objective_stops_the_target_and_warms_up_the_input(adapting):
    trainer = adapting()

    def input_gradient(step):
        batch = batch_at(trainer, step)
        assert not batch.target.requires_grad
        assert batch.penalty.requires_grad
        gradients = torch.autograd.grad(
            batch.x[..., 0].sum(), list(trainer.encoder_weights.values())
        )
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
    trainer = adapting(adapt_share=0.5, encoder_learning_rate=1e-2)  # steps 5 to 14
    for _ in range(15):
        trainer.step(ROWS)
    frozen, live, cached = (batch_at(trainer, step) for step in (0, 14, 15))
    torch.testing.assert_close(cached.x[live.mask], live.x[live.mask], atol=1e-2, rtol=0)
    assert (cached.x - frozen.x).abs().max() > 0.1


@pytest.mark.parametrize("changes", [{"lora": True}, {"unfreeze_layers": 2}])
def test_an_adapted_run_saves_and_loads(config, autoencoder, tmp_path, changes):
    run = run_experiment(config.replace(adapt_share=0.5, **changes))
    shutil.rmtree(tmp_path / "cache")
    moved = load_run(shutil.move(run.path, tmp_path / "moved"), device="cpu")
    assert moved.generate(10) == moved.samples["text"][:10].tolist()
    updates = moved.space_updates()
    assert moved.result["parameters"]["encoder_trained"] == sum(map(torch.numel, updates.values()))
    sentence = ["We loved this witty film."]
    loaded = moved._model.space.encode(sentence)[0]
    assert torch.equal(loaded, autoencoder.with_updates(updates).encode(sentence)[0])
    assert not torch.equal(loaded, autoencoder.encode(sentence)[0])


def test_settings_that_clash_or_do_nothing_are_reported(config, caplog):
    with pytest.raises(InputError, match="only one"):
        Config(lora="true", unfreeze_layers=2)
    Experiment(config.replace(lora="false", lora_rank=4))
    assert "lora_rank has no effect without lora" in caplog.text

import os
import signal
from functools import partial

import pytest
import torch

from ldlm_core import InputError, RunError, storage
from ldlm_core.models.decoder_tuning import tune_decoder
from ldlm_core.models.loop import TrainingLoop
from ldlm_core.models.tensor_files import read_tensors
from ldlm_core.study.experiment.pipeline import Experiment
from ldlm_core.study.experiment.records import CHECKPOINT
from ldlm_core.study.experiment.run import read_weights


def killed_at_step(config, number):
    """The kill lands between checkpoints, and nothing gets to clean up."""
    step = TrainingLoop.step

    def step_or_die(loop):
        if loop.steps_done == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(loop)

    TrainingLoop.step = step_or_die
    Experiment(config).score()


def trained(config):
    experiment = Experiment(config)
    experiment.train()
    history = storage.read_lines(experiment.path / "history.jsonl")
    return read_weights(experiment.path)[0], [{**row, "seconds": None} for row in history]


@pytest.mark.parametrize(
    ("settings", "killed_at", "resumed_at"),
    [
        ({}, 125, 120),  # once the average has stopped copying
        ({"lora": True, "adapt_share": 0.2}, 79, 75),  # while adapting
        ({"unfreeze_layers": 1, "adapt_share": 0.2}, 125, 120),  # after merging
    ],
)
def test_a_killed_run_resumes_to_the_same_weights(
    config, in_a_fork, tmp_path, monkeypatch, caplog, settings, killed_at, resumed_at
):
    config = config.replace(steps=150, checkpoint_seconds=0, **settings)
    # Where there is a GPU, autograd has started threads, and refuses to run in a fork.
    method = "spawn" if torch.version.cuda else "fork"
    assert in_a_fork(killed_at_step, config, killed_at, method=method) == -signal.SIGKILL
    weights, history = trained(config)
    assert f"Training the denoiser: step {resumed_at}/150" in caplog.text
    monkeypatch.setenv("LDLM_RUNS_DIR", str(tmp_path / "left alone"))
    expected_weights, expected_history = trained(config)
    torch.testing.assert_close(weights, expected_weights, atol=0, rtol=0)
    assert history == expected_history


@pytest.fixture
def diverged(config, monkeypatch):
    """An experiment whose weights turned to NaN in step 11."""
    step = TrainingLoop.step

    def poisoned(loop):
        if loop.steps_done == 10:
            loop.tensors["denoiser.output.bias"].data.fill_(torch.nan)
        return step(loop)

    experiment = Experiment(config.replace(checkpoint_seconds=0))
    with monkeypatch.context() as patch, pytest.raises(RunError, match="learning_rate"):
        patch.setattr(TrainingLoop, "step", poisoned)
        experiment.score()
    return experiment


def test_a_loss_that_isnt_finite_keeps_the_last_good_checkpoint(diverged):
    state, _ = read_tensors(diverged.path / CHECKPOINT, "")
    assert state["steps_done"] == 10
    assert all(tensor.isfinite().all() for tensor in state.values())
    assert not list(diverged.path.rglob("result.json"))


@pytest.mark.parametrize("begins_in_bf16", [False, True])
def test_a_run_resumes_in_its_own_precision_or_not_at_all(config, monkeypatch, begins_in_bf16):
    config, step = config.replace(precision="auto", checkpoint_seconds=0), TrainingLoop.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": begins_in_bf16})
        patch.setattr(TrainingLoop, "step", lambda own: step(own) + 1 // (3 - own.steps_done))
        Experiment(config).train()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": not begins_in_bf16})
    if begins_in_bf16:
        with pytest.raises(InputError, match="has trained in bf16"):
            Experiment(config)
        return
    (experiment := Experiment(config)).train()
    made_by = read_weights(experiment.path)[1]["provenance"]
    assert [each["precision"] for each in (*made_by["resumed_from"], made_by)] == ["fp32", "fp32"]


def test_a_damaged_checkpoint_is_refused_and_kept(diverged):
    checkpoint = diverged.path / CHECKPOINT
    damaged = checkpoint.read_bytes()[:-100]
    checkpoint.write_bytes(damaged)
    with pytest.raises(InputError, match=r"checkpoint.safetensors is damaged.*Delete it"):
        diverged.score()
    assert checkpoint.read_bytes() == damaged


@pytest.mark.parametrize("stage", ["decoder", "baseline"])
def test_the_decoder_and_the_baseline_resume_too(config, tiny, tmp_path, monkeypatch, stage):
    def weights():
        steps = {"decoder_steps": 50, "baseline_steps": 50, "checkpoint_seconds": 0}
        experiment = Experiment(config.replace(baseline=tiny["gpt2"], tune_decoder=True, **steps))
        if stage == "decoder":
            tune = partial(
                tune_decoder, experiment.untrained, experiment.examples()[0].texts, 50, "noise"
            )
            return experiment.untrained.parts.cache.trained("decoders", [], tune)[0]
        (baseline := experiment.baseline()).fine_tune(seconds=0)
        return baseline.model.state_dict()

    def stopping(loop):
        steps.append(loop.steps_done)
        if len(steps) == 28:
            raise KeyboardInterrupt
        return step(loop)

    expected, step, steps = weights(), TrainingLoop.step, []
    monkeypatch.setenv("LDLM_CACHE_DIR", str(tmp_path / "another"))
    monkeypatch.setattr(TrainingLoop, "step", stopping)
    with pytest.raises(KeyboardInterrupt):
        weights()
    torch.testing.assert_close(weights(), expected, atol=0, rtol=0)
    assert steps == [*range(28), *range(25, 50)]
    assert not list(tmp_path.rglob(CHECKPOINT))

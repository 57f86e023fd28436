import signal
import subprocess
import sys

import pytest
import torch

from ldlm_core import InputError, RunError, storage
from ldlm_core.diffusion.training import Trainer
from ldlm_core.experiment import Experiment
from ldlm_core.fitting import CHECKPOINT
from ldlm_core.runs import read_weights

# The kill lands at a known step, between checkpoints, and nothing gets to clean up.
KILLED_AT_STEP = """
import json, os, signal, sys
from ldlm_core import Config, run_experiment
from ldlm_core.diffusion.training import Trainer

step = Trainer.step
def step_or_die(trainer, parts):
    if trainer.steps_done == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return step(trainer, parts)
Trainer.step = step_or_die
run_experiment(Config(**json.loads(sys.argv[1])))
"""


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
    config, tmp_path, monkeypatch, caplog, settings, killed_at, resumed_at
):
    config = config.replace(steps=150, checkpoint_seconds=0, **settings)
    command = [sys.executable, "-c", KILLED_AT_STEP, config.model_dump_json(), str(killed_at)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    weights, history = trained(config)
    assert f"Training: {resumed_at} of 150, starting" in caplog.text
    monkeypatch.setenv("LDLM_RUNS_DIR", str(tmp_path / "left alone"))
    expected_weights, expected_history = trained(config)
    torch.testing.assert_close(weights, expected_weights, atol=0, rtol=0)
    assert history == expected_history


@pytest.fixture
def diverged(config, monkeypatch):
    """An experiment whose weights turned to NaN in step 11."""
    step = Trainer.step

    def poisoned(trainer, parts):
        if trainer.steps_done == 10:
            trainer.denoiser.output.bias.data.fill_(torch.nan)
        return step(trainer, parts)

    experiment = Experiment(config.replace(checkpoint_seconds=0))
    with monkeypatch.context() as patch, pytest.raises(RunError, match="learning_rate"):
        patch.setattr(Trainer, "step", poisoned)
        experiment.run()
    return experiment


def test_a_loss_that_isnt_finite_keeps_the_last_good_checkpoint(diverged):
    state, _ = storage.read_tensors(diverged.path / CHECKPOINT, "")
    assert state["steps_done"] == 10
    assert all(tensor.isfinite().all() for tensor in state.values())
    assert not list(diverged.path.rglob("result.json"))


def test_a_damaged_checkpoint_is_refused_and_kept(diverged):
    checkpoint = diverged.path / CHECKPOINT
    damaged = checkpoint.read_bytes()[:-100]
    checkpoint.write_bytes(damaged)
    with pytest.raises(InputError, match=r"checkpoint.safetensors is damaged.*Delete it"):
        diverged.run()
    assert checkpoint.read_bytes() == damaged

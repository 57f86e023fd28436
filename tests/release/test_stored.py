"""What the release stored still opens, and today's code makes the same of the same settings."""

import json
import shutil

import pandas as pd
import pytest
import torch
from release.released_use import RECOVERY, RUNS, STOPPED_AT, config_of, sentences
from safetensors.torch import load_file

from ldlm_core import load_run, run_experiment
from ldlm_core.runtime.batching import read_in_batches


@pytest.fixture
def same_batches(monkeypatch):
    """The oracle reads in the release's batches, and so rounds as it did.

    These models write a few sentences over and over, so MAUVE's clustering is full of ties, and
    a feature's last bit can break one the other way.
    """

    def read_whole_batches(sentences, read, compute, stage, max_tokens):
        return read_in_batches(sentences, read, compute, stage)

    monkeypatch.setattr("ldlm_core.evaluation.oracle.read_in_batches", read_whole_batches)


def stored(release, name):
    return load_run(release.root.joinpath("finished/runs", *release.folders[name]), device="cpu")


def assert_same_run(ours, theirs):
    """The weights to the last bit, and the same sentences and scores. A record may gain metrics."""
    assert ours.scoring_path.parts[-2:] == theirs.scoring_path.parts[-2:]
    for file in theirs.path.rglob("*.safetensors"):
        own = load_file(ours.path / file.relative_to(theirs.path))
        torch.testing.assert_close(own, load_file(file), atol=0, rtol=0)
    histories = [run.history.drop(columns="seconds") for run in (ours, theirs)]
    # Validation computes without gradients, where a CPU may take a kernel that rounds otherwise.
    validated = (history.pop("validation_loss") for history in histories)
    pd.testing.assert_series_equal(*validated, rtol=1e-6, atol=0)
    pd.testing.assert_frame_equal(*histories, check_exact=True)
    pd.testing.assert_frame_equal(ours.samples, theirs.samples, rtol=1e-4)  # for the perplexities
    expected = theirs.scores.query("metric != 'inference_seconds'")
    found = expected.merge(ours.scores, "left", [*expected.columns.drop("value")])
    assert found["value_y"].tolist() == pytest.approx(
        expected["value"].tolist(), rel=1e-5, nan_ok=True
    )


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_and_writes_the_same_sentences(release, tiny, name):
    run = stored(release, name)
    assert run.result == json.loads((run.scoring_path / "result.json").read_text())
    assert (run.labels, run.corpus().name) == (("negative", "positive"), "demo")
    assert run.config.steps == run.history["step"].max() == config_of(name, tiny).steps
    assert sentences(run) == release.sentences[name]


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_keeps_its_keys(release, tiny, tmp_path, caplog, name):
    shutil.copytree(release.root / "finished/runs", tmp_path / "runs")
    assert run_experiment(config_of(name, tiny)).result == stored(release, name).result
    assert "Sampling" not in caplog.text


@pytest.mark.parametrize("name", ["plain", "lora", "compact"])
def test_the_same_settings_give_the_same_run(release, tiny, same_batches, name):
    assert_same_run(run_experiment(config_of(name, tiny)), stored(release, name))


def test_a_stopped_run_resumes_from_its_checkpoint(release, tiny, same_batches, tmp_path, caplog):
    shutil.copytree(release.root / "stopped", tmp_path, dirs_exist_ok=True)
    assert_same_run(run_experiment(config_of("resumed", tiny)), stored(release, "resumed"))
    assert f"Training: {STOPPED_AT - 1} of 20 steps, starting" in caplog.text


@pytest.mark.parametrize("first_step", [0, 10])
def test_a_recovery_sweep_gives_the_same_records(release, run_cells, tmp_path, caplog, first_step):
    if first_step:
        shutil.copytree(release.root / "stopped/cache", tmp_path / "cache")
    run_cells("recovery_sweep", **RECOVERY)
    assert f"width 16: {first_step} of 20 steps, starting" in caplog.text
    ours, theirs = (folder / "recovery/sizes" for folder in (tmp_path, release.root))
    assert ours.with_suffix(".csv").read_text() == theirs.with_suffix(".csv").read_text()
    cells = (json.loads(name.with_suffix(".json").read_text())["cells"] for name in (ours, theirs))
    for own, expected in zip(*cells, strict=True):
        assert own["settings"] == expected["settings"]
        assert own["language_model"] == expected["language_model"]

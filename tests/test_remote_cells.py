"""The three steps of training on a machine that has no pretrained models, on one CPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ldlm_core import InputError, load_results
from ldlm_core.data import demo_label
from ldlm_core.models import LatentDiffusionLM
from ldlm_core.models.batching import unpad
from ldlm_core.models.finetune import prefixed
from ldlm_core.models.weights import stored_tensors
from ldlm_core.study.experiment import records
from scripts import remote_cells
from scripts.remote_cells import main, read, restored, rounded, write

BRIEF = ["--steps", "10", "--samples", "10", "--sampling-steps", "2", "--device", "cpu"]


@pytest.fixture
def step(tiny, tmp_path):
    """Gives a function that runs a step, in a folder that already has a pack."""

    def run(*arguments):
        main(["--folder", str(tmp_path), *map(str, arguments)])

    run("pack", "demo", tiny["bart"])
    run.pack = next(tmp_path.glob("packs/*.npz"))
    return run


def test_rounding_is_within_half_a_step_of_each_row():
    rows = torch.randn(50, 30) * torch.arange(50)[:, None]
    error = (restored(rounded(rows, 63)) - rows).abs().amax(1)
    assert (error <= 1.001 * rows.abs().amax(1) / 126).all()


def test_returned_latents_become_an_ordinary_record(step, tiny, demo, tmp_path):
    cells = "64x1-lora", "64x1"
    step("train", step.pack.stem, *cells, "--earlier", 4, "--out", tmp_path / "out", *BRIEF)
    last, _, earlier = sorted((tmp_path / "out").iterdir())
    assert "64x1-step4" in earlier.name and "lora-step10" in last.name

    # With real sentences' latents in place of the samples, the record must hold those sentences.
    texts, (tensors, notes) = demo.test["text"][:10].tolist(), read(last)
    model = LatentDiffusionLM.from_encoder(tiny["bart"], texts, dim=64, layers=1)
    batch, own = model.encode(texts), stored_tensors(model)
    notes["lengths"] = batch.mask.sum(1).tolist()
    tensors |= rounded(torch.cat(unpad(batch.x, notes["lengths"])), 63)
    tensors |= prefixed("model.", {name: own[name] for name in ("latent_mean", "latent_std")})
    write(last, tensors, notes)

    step("score", last, "--into", tmp_path / "results", "--oracle", tiny["gpt2"], "--judge", "none")
    record = tmp_path / "results/runs" / last.stem
    assert [row["text"] for row in records.stored_samples(record)] == texts
    assert all(map(demo_label, texts))
    result = records.stored_result(record)
    assert result["config"].items() >= {"steps": 10, "encoder_objective": "naive"}.items()
    rounding = result["remote"]["rounding"]
    assert 0 < rounding["encoder_error"] < rounding["latent_error"] < 0.05
    assert rounding["encoder_decodes_the_same"] > 0.95
    assert "perplexity" in set(load_results(tmp_path / "results")["metric"])


def test_commands_resume_and_keep_within_what_can_go_back(step, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(remote_cells, "MOST_FILES", 1)
    train = ["train", step.pack.stem, "64x1", "128x1", *BRIEF]
    with monkeypatch.context() as patch:  # so that time runs out in the first step
        patch.setattr(remote_cells.Training, "_seconds_left", lambda _: 1e-9)
        step(*train, "--out", tmp_path / "0")
    step.pack.unlink()  # which need not travel twice
    for call in "12":
        assert "run this again" in capsys.readouterr().out
        step(*train, "--out", tmp_path / call)
    assert "All done" in capsys.readouterr().out
    returned = [[own.name.split("-")[-3] for own in (tmp_path / call).iterdir()] for call in "012"]
    assert returned == [[], ["64x1"], ["128x1"]]


def test_a_misspelt_cell_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="512x10-lora"):
        main(["train", "no-pack", "64x1", "64-1", "--out", str(tmp_path)])


def test_training_needs_no_other_library():
    absent = ["pandas", "pydantic", "pooch", "scipy", "sklearn", "spacy", "psutil"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import scripts.remote_cells"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)

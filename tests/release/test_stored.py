"""Whatever users stored with a release still opens whole, resumes and keeps its training key."""

import json
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from release.write_runs import STEPS, STOPPED_AT, TEXTS, model_outputs
from safetensors.torch import load_file

from ldlm_core import Config, load_results, load_run, run_experiment
from ldlm_core.errors import InputError
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.seeds import derive_seed

RUNS = {
    "4b24c9c": ["tokens", "lora", "muon"],
    "d1ac88c": ["tokens", "lora", "muon", "sentence"],
    "50e31d6": [
        "tokens",
        "lora",
        "sentence",
        "words",
        "pretrained",
        "paired_tokens",
        "paired_sentence",
    ],
}
# A preset may change between releases. These are the values that the releases' presets had.
PRESET_VALUES = {"judge": "none", "hold_out": False}


@pytest.fixture(autouse=True)
def _released_draft_seeds(monkeypatch):
    """Seed the word model's first draft as the release did, so that its samples can be compared."""
    monkeypatch.setattr(
        "ldlm_core.models.words.model.draft_seeds",
        lambda seeds, count: [derive_seed(seed, draft) for seed in seeds for draft in range(count)],
    )


@pytest.fixture(params=[f"{commit}-{name}" for commit, names in RUNS.items() for name in names])
def stored(request, written_by):
    commit, name = request.param.split("-")
    release = written_by(commit)
    facts = release.runs[name]
    return SimpleNamespace(
        finished=release.root / "runs" / facts["folder"],
        stopped=release.root / "stopped" / facts["folder"],
        config=Config(**PRESET_VALUES, **facts["settings"]),
        **{"latents": None, **facts},
    )


def read_lines(file):
    return pd.DataFrame(map(json.loads, file.read_text().splitlines()))


def assert_holds(table, expected):
    """Assert that a table has all that was stored. It may have gained columns."""
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_dtype=False)


def assert_same_outputs(run, expected):
    """The word model's edits now take their capitals from the user's text."""
    found = model_outputs(run)
    if run.config.latent == "words":
        found["rewrites"], lowered = (
            json.dumps(own["rewrites"]).lower() for own in (found, expected)
        )
        expected = expected | {"rewrites": lowered}
    assert found == expected


def test_a_run_opens_whole_and_its_weights_give_the_same_outputs(stored, monkeypatch):
    run, scoring = load_run(stored.finished, device="cpu"), stored.finished / stored.scoring
    result = json.loads((scoring / "result.json").read_text())
    assert run.result.items() >= result.items()
    assert run.metrics == result["metrics"]
    assert_holds(run.samples, read_lines(scoring / "samples.jsonl"))
    assert_holds(run.history, read_lines(stored.finished / "history.jsonl"))
    assert_holds(run.scores, pd.read_csv(scoring / "scores.csv")[["metric", "variant", "value"]])
    assert (
        run.labels
        == run.corpus().labels
        == (() if run.config.is_paired else ("negative", "positive"))
    )

    # One run has an untrained T5, whose edits are refused today but still show its weights.
    monkeypatch.setattr(LatentDiffusionLM, "require_editable", lambda *_: None)
    assert_same_outputs(run, stored.outputs)
    if stored.latents:
        expected = [torch.tensor(latent) for latent in stored.latents]
        torch.testing.assert_close(run.encode(TEXTS), expected, atol=1e-4, rtol=1e-4)


def test_a_sound_finished_run_is_not_trained_again(stored, tmp_path):
    copy = shutil.copytree(stored.finished, tmp_path / "runs" / stored.folder)
    path = run_experiment(stored.config).path
    assert (path == copy) != stored.config.adapts_encoder  # whose objective was faulty
    assert run_experiment(load_run(stored.finished, device="cpu").config).path == path
    for file in stored.finished.rglob("*.*"):
        if file.name != "latest.json":  # it may point to a new scoring, beside the stored one
            assert (copy / file.relative_to(stored.finished)).read_bytes() == file.read_bytes()


def test_a_stopped_run_resumes_from_its_checkpoint(stored, tmp_path):
    copy = shutil.copytree(stored.stopped, tmp_path / "runs" / stored.folder)
    run = run_experiment(stored.config)
    assert run.path == copy == run_experiment(stored.config).path
    history = run.history
    assert history["step"].max() == STEPS
    assert_holds(
        history.query(f"step <= {STOPPED_AT}"), read_lines(stored.stopped / "history.jsonl")
    )

    # The last two steps may draw other noise than the release's did, but their learning rate is
    # so low that the denoiser must end where the release's ended.
    ours, theirs = (load_file(folder / "weights.safetensors") for folder in (copy, stored.finished))
    # Only token latents have a normaliser. For the others, releases stored one that does nothing.
    unused = set() if run.config.latent == "tokens" else {"latent_mean", "latent_std"}
    assert ours.keys() >= theirs.keys() - unused
    denoiser = {name: weight for name, weight in theirs.items() if name.startswith("denoiser.")}
    assert denoiser
    torch.testing.assert_close({name: ours[name] for name in denoiser}, denoiser, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", RUNS["50e31d6"])
def test_an_export_opens_as_a_run_and_as_a_model(written_by, name, tmp_path):
    release = written_by("50e31d6")
    folder, facts = release.root / "exports" / name, release.runs[name]
    run = load_run(folder, device="cpu")
    assert_same_outputs(run, facts["outputs"])
    assert run.metrics == json.loads((folder / "result.json").read_text())["metrics"]
    if "guided" in facts:
        # These were the release's defaults for a sentence model.
        weight, drafts = ((24,), {"candidates": 1}) if name == "sentence" else ((), {})
        guide = run.guides["tone"].toward("negative", *weight)
        assert run.generate(3, guides=[guide], **drafts) == facts["guided"]
    kind, source = type(run.model), "We loved this" if run.config.is_paired else None
    if source:  # its way of shortening sources was in the code, and a new export stores it
        with pytest.raises(InputError, match=r"load_run\(folder\).model"):
            kind.from_pretrained(folder)
        folder = run.save_pretrained(tmp_path / "again")
    assert kind.from_pretrained(folder).generate(3, source=source) == run.generate(3, source=source)


@pytest.mark.parametrize("commit", RUNS)
def test_collected_records_give_their_stored_scores(written_by, commit):
    folder = written_by(commit).root / "results"
    files = list(folder.glob("runs/*/scores.csv"))
    assert len(files) == len(RUNS[commit])
    expected, results = pd.concat(map(pd.read_csv, files)), load_results(folder)
    found, expected = (
        table[["metric", "variant", "value"]].sort_values(["metric", "variant", "value"])
        for table in (results, expected)
    )
    assert_holds(found.reset_index(drop=True), expected.reset_index(drop=True))

import json
import shutil
import socket
from dataclasses import replace

import pandas as pd
import pytest

from ldlm_core import Config, InputError, load_run, run_experiment
from ldlm_core.data import demo_label
from ldlm_core.models.files import key_of
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.loop import TrainingLoop
from ldlm_core.models.pretrained import find_model
from ldlm_core.study.config import keyed_settings
from ldlm_core.study.experiment.keys import scoring_folder
from ldlm_core.study.experiment.pipeline import Experiment


def modified(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*.*") if file.name != ".lock"}


def test_a_small_model_learns_the_demo_grammar(tiny):
    settings = {"dim": 64, "layers": 2, "steps": 800, "learning_rate": 6e-3, "dropout": 0}
    settings |= {"batch_size": 16, "loss": "l2"}  # at this size L1 gets only half of them right
    models = {"encoder": tiny["bart"], "oracle": tiny["gpt2"], "judge": "none"}
    experiment = Experiment(Config(dataset="demo", **models, **settings))
    experiment.train()
    run = load_run(experiment.path)
    for label in ("negative", "positive"):
        texts = run.generate(40, label=label, sampling_steps=50)
        assert [demo_label(text) for text in texts].count(label) > 20, texts
        assert len(set(texts)) > 30


def test_the_run_folder_holds_the_documented_records(finished_run, tmp_path_factory):
    run = finished_run
    assert run.path.name.startswith("demo-bart-64x1-")
    assert list(run.samples) == ["text", "label", "seed", "guidance", "variant", "perplexity"]
    assert run.samples.groupby("label", dropna=False).size().tolist() == [20, 20, 20]
    assert set(run.metrics) == {"mauve", "perplexity", "diversity", "memorisation", "n"}
    assert {"inference_seconds", "empty_outputs", "class_alignment"} < set(run.scores["metric"])
    assert run.result["format_version"] == 1
    assert run.result["synthetic_data"]
    text = json.dumps(run.result)
    assert str(tmp_path_factory.getbasetemp()) not in text
    assert f'"{socket.gethostname()}"' not in text


def test_a_moved_run_generates_its_recorded_samples(finished_run, tmp_path):
    moved = load_run(shutil.copytree(finished_run.path, tmp_path / "moved"), device="cpu")
    recorded = moved.samples.query("seed == 1 and label == 'positive'")["text"].tolist()
    assert moved.generate(10, label="positive", seed=1) == recorded
    assert not (tmp_path / "cache").exists()


def test_a_finished_run_is_not_touched_again(config):
    run = run_experiment(config)
    before = modified(run.path)
    assert run_experiment(config).metrics == run.metrics
    assert modified(run.path) == before


def test_rescoring_doesnt_retrain_or_overwrite(config, monkeypatch):
    first = run_experiment(config)
    before = modified(first.scoring_path)
    monkeypatch.delattr(TrainingLoop, "step")
    second = run_experiment(config.replace(sampling_steps=3))
    assert second.path == first.path
    assert modified(first.scoring_path) == before
    assert load_run(first.scoring_path).config.sampling_steps == config.sampling_steps
    assert load_run(second.path).scoring_path == second.scoring_path != first.scoring_path
    assert load_run(run_experiment(config).path).scoring_path == first.scoring_path


def test_interrupted_sampling_resumes_to_the_same_samples(config, finished_run, monkeypatch):
    draw, labels = LatentDiffusionLM.draw, []

    def interrupted(model, n, seed, request):
        labels.append(request.label)
        if len(labels) == 3:
            raise KeyboardInterrupt
        return draw(model, n, seed, request)

    monkeypatch.setattr(LatentDiffusionLM, "draw", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_experiment(config)
    assert run_experiment(config).samples.equals(finished_run.samples)
    assert labels.count(None) == 2


def test_keys_are_pinned(demo):
    """A change here orphans every stored run: leave a new setting out at its old behaviour."""
    thesis = Config(preset="thesis", batch_order="by_length")  # as the preset was in version 0.1
    assert demo.fingerprint == "be703684c146"
    assert key_of(keyed_settings(thesis, "training")) == "a5d0b6fbc44c"
    assert key_of(keyed_settings(thesis, "scoring")) == "434888d158d2"


def test_a_real_runs_folder_is_pinned(real_models, monkeypatch):
    """At this revision of BART. A mirror may serve the model under another, and so another key."""

    def at_revision(setting, name):
        model, pinned = find_model(setting, name), "aadd2ab0ae0c8268c7c9693540e9904811f36177"
        return replace(model, revision=pinned) if setting == "encoder" else model

    monkeypatch.setattr("ldlm_core.study.experiment.keys.find_model", at_revision)
    experiment = Experiment(Config(preset="smoke", dataset="demo"))
    assert experiment.path.name == "demo-bart_base-64x1-cf3e93f0ad93"


def test_keys_hold_what_changes_the_output_and_no_more(config, tiny, tmp_path):
    def folders(**changes):
        experiment = Experiment(config.replace(**changes))
        return experiment.path.name[-12:], experiment.scoring_path.name

    training, scoring = folders()
    moved = shutil.copytree(tiny["bart"], tmp_path / "elsewhere")
    for same in (
        {"batch_tokens": 99},
        {"device": "auto"},
        {"encoder": moved},
        {"cuda_graphs": True},
    ):
        assert folders(**same) == (training, scoring)
    for change in ({"seed": 1}, {"train_limit": 99}, {"encoder": tiny["t5"]}, {"lora": True}):
        assert folders(**change)[0] != training
    for change in (
        {"sampling_seed": 1},
        {"guidance": 2},
        {"baseline": tiny["gpt2"]},
        {"decoding": "beam"},
        {"tune_decoder": True},
    ):
        assert folders(**change)[0] == training
        assert folders(**change)[1] != scoring


@pytest.mark.parametrize(
    "changes",
    [
        {
            "loss": "l2",
            "self_conditioning": False,
            "class_conditioning": False,
            "schedule": "cosine",
        },
        {"precision": "bf16", "decoding": "beam", "denoiser": "compact", "optimiser": "muon"},
        {"precision": "bf16", "lora": True, "tune_decoder": True, "decoding": "nucleus"},
    ],
)
@pytest.mark.parametrize("encoder", ["bart", "t5"])
def test_other_settings_run_and_learn(config, tiny, encoder, changes):
    run = run_experiment(config.replace(encoder=tiny[encoder], **changes))
    losses = run.history["validation_loss"].dropna()
    assert losses.iloc[-1] < losses.iloc[0]
    assert 0 < run.metrics["diversity"] <= 1 and run.result["failure"] is None


def test_a_model_without_labels_refuses_one(config):
    with pytest.raises(InputError, match="without labels"):
        run_experiment(config.replace(class_conditioning=False)).generate(label="positive")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"oracle": "./nowhere"}, "oracle"),
        ({"batch_size": 999}, "training sentences"),
        ({"unfreeze_layers": 3}, "has 2"),
    ],
)
def test_bad_input_is_refused_before_any_work(config, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        run_experiment(config.replace(**changes))
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_the_thesis_size_trains_on_a_cpu_only_if_that_is_asked_for(config):
    models = config.model_dump(include={"encoder", "oracle", "judge", "classifier"})
    thesis = Config(preset="thesis", dataset="demo", dim=384, **models)
    with pytest.raises(InputError, match=r"sees no GPU.*device='cpu' to train here anyway"):
        Experiment(thesis)
    assert Experiment(thesis.replace(device="cpu")).compute.device.type == "cpu"


@pytest.mark.parametrize("form", [list, tuple, pd.Series, pd.DataFrame])
def test_a_table_or_a_list_is_the_corpus_that_its_file_would_be(config, demo, tmp_path, form):
    rows = demo.train.head(300)[["text", "label"] if form is pd.DataFrame else ["text"]]
    rows.to_csv(tmp_path / "reviews.csv", index=False)
    given = config.replace(dataset=rows if form is pd.DataFrame else form(rows["text"]), steps=2)
    run, from_file = (
        run_experiment(given),
        Experiment(given.replace(dataset=tmp_path / "reviews.csv")),
    )
    assert load_run(run.path).corpus().fingerprint == from_file.corpus.fingerprint
    assert run.labels == (demo.labels if form is pd.DataFrame else ())


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [([], "is empty"), (["A film.", 3], r"dataset\[1\] is 3"), ({"text": []}, "is a dict")],
)
def test_rows_that_are_no_corpus_are_refused(dataset, cause):
    with pytest.raises(InputError, match=cause):
        Config(dataset=dataset)


def test_load_run_explains_what_it_cant_open(finished_run, tiny, tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        load_run(tmp_path)
    with pytest.raises(InputError, match="not the model that this run was trained with"):
        load_run(finished_run.path, encoder=tiny["t5"]).generate()
    unfinished = shutil.copytree(finished_run.path, tmp_path / "unfinished")
    (unfinished / "weights.safetensors").unlink()
    with pytest.raises(InputError, match="not finished training"):
        load_run(unfinished)


def test_the_stages_one_at_a_time_make_the_same_run(config, finished_run):
    experiment = Experiment(config)
    assert experiment.train()["loss"].equals(finished_run.history["loss"])
    assert experiment.sample()["text"].tolist() == finished_run.samples["text"].tolist()
    assert not list(experiment.path.rglob("result.json"))
    assert experiment.score().metrics == finished_run.metrics
    assert experiment.sample()["text"].tolist() == finished_run.samples["text"].tolist()


def test_another_scoring_version_gets_another_folder(config, monkeypatch):
    before = scoring_folder(config)
    monkeypatch.setattr("ldlm_core.study.experiment.keys.SCORING_VERSION", 99)
    after = scoring_folder(config)
    assert after.parent == before.parent and after != before

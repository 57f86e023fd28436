import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from ldlm_core import InputError, load_run, run_experiment
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.saving import _copy_model
from ldlm_core.models.sentence.encoder import read_conventions


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.mark.parametrize("name", ["tuned_run", "sentence_run", "words_run"])
def test_an_export_writes_the_same_sentences_and_holds_nothing_private(
    request, name, tmp_path, demo
):
    run = request.getfixturevalue(name)
    moved = run.save_pretrained(tmp_path / "first").rename(tmp_path / "elsewhere")
    exported = load_run(moved, device="cpu")
    options = {"seed": 3, "label": "positive"}
    assert exported.generate(6, **options) == run.generate(6, **options)
    assert exported.metrics == run.metrics and exported.scores.equals(run.scores)
    assert exported.history.equals(run.history)
    assert all(moved in own.folder.parents for own in exported.model.parts.pretrained.values())

    files = contents(moved)
    assert {file.suffix for file in files} <= {".json", ".jsonl", ".csv", ".md", ".safetensors"}
    everything, root = b"".join(files.values()), Path(*tmp_path.parts[:3])
    assert str(root).encode() not in everything
    assert not any(text.encode() in everything for text in demo.train["text"][:100])
    card = files[Path("README.md")].decode()
    assert yaml.safe_load(card.split("---")[1])["library_name"] == "ldlm-core"
    assert all(part in card for part in ("load_run('first')", "Perplexity", "Corpus: demo"))
    with pytest.raises(InputError, match="holds no samples"):
        _ = exported.samples


@pytest.mark.parametrize("name", ["sentence_run", "words_run"])
def test_named_guides_steer_as_before(request, name, tmp_path, demo):
    run = request.getfixturevalue(name)
    mood = run.fit_guide(demo.train["text"][:300], demo.train["label"][:300])
    exported = load_run(run.save_pretrained(tmp_path / "model", {"a.mood": mood}), device="cpu")
    again = load_run(exported.save_pretrained(tmp_path / "again"), device="cpu")
    expected = run.generate(5, guides=[mood.toward("negative")])
    assert again.generate(5, guides=[again.guides["a.mood"].toward("negative")]) == expected
    with pytest.raises(InputError, match=r"without \.toward"):
        run.save_pretrained(tmp_path / "other", {"mood": mood.toward("negative")})
    assert not (tmp_path / "other").exists()


def test_an_export_outlives_its_models_and_a_later_scoring(config, tiny, tmp_path):
    encoder = Path(shutil.copytree(tiny["bart"], tmp_path / "bart"))
    (encoder / "notes.txt").write_text("A private note.")
    torch.save(load_file(encoder / "model.safetensors"), encoder / "pytorch_model.bin")
    (encoder / "model.safetensors").unlink()
    settings = json.loads((encoder / "config.json").read_text()) | {"_name_or_path": "mine/bart"}
    (encoder / "config.json").write_text(json.dumps(settings))
    config = config.replace(encoder=encoder, class_conditioning=False, sampling_repeats=1)
    run = run_experiment(config)
    expected, before = run.generate(4), contents(run.save_pretrained(tmp_path / "model"))
    run_experiment(config.replace(decoding="nucleus"))
    shutil.rmtree(encoder)
    assert contents(tmp_path / "model") == before
    assert load_run(tmp_path / "model", device="cpu").generate(4) == expected
    assert not any(file.suffix in (".bin", ".txt") for file in before)
    assert b"mine/bart" not in b"".join(before.values())


def test_an_export_replaces_nothing(finished_run, tmp_path):
    (tmp_path / "mine.txt").write_text("Mine.")
    for target in (tmp_path, tmp_path / "mine.txt"):
        with pytest.raises(InputError, match="already holds"):
            finished_run.save_pretrained(target)
    assert (tmp_path / "mine.txt").read_text() == "Mine."


def test_a_copy_of_e5_keeps_its_prompt(tiny, tmp_path):
    e5 = shutil.copytree(tiny["judge"], tmp_path / "e5-small")
    _copy_model(find_model("encoder", str(e5)), tmp_path / "encoder")
    assert read_conventions(find_model("encoder", str(tmp_path / "encoder"))).prompt == "query: "


def test_a_hub_id_opens_an_export(sentence_run, hub, tmp_path, monkeypatch):
    sentence_run.save_pretrained(hub.folder)
    (hub.folder / "payload.bin").write_bytes(b"a pickle")
    monkeypatch.chdir(tmp_path)
    run = load_run("lab/model", device="cpu")
    assert run.generate(4) == sentence_run.generate(4)
    assert not (run.path / "payload.bin").exists()
    with pytest.raises(InputError, match="no such public model"):
        load_run("lab/absent")
    with pytest.raises(InputError, match="not a run folder"):  # and so is never sent to the Hub
        load_run("runs/misspelt")


def test_a_model_whose_copy_wont_load_is_not_exported(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ldlm_core.models.saving._MODEL_FILE", re.compile(r"config\.json|model\..*")
    )
    with pytest.raises(InputError, match="its copy won't load"):
        finished_run.save_pretrained(tmp_path / "shared/model")
    assert not list((tmp_path / "shared").iterdir())

"""The controls, set from Python. tests/browser/ works them in JupyterLab."""

import base64
import html
import io
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import papermill
import pytest

from ldlm_core.runtime import storage
from ldlm_core.study.explorer.sources import find_sources
from ldlm_core.study.explorer.widgets import Explorer
from ldlm_core.study.explorer.widgets.sampling_controls import SamplingControls
from ldlm_core.study.steering import toward


def opened(results, tab=0):
    explorer = Explorer(find_sources(results=results))
    explorer.tabs.selected_index = tab
    explorer.wait()
    return explorer


def shown(explorer):
    tab = (explorer.browse, explorer.live)[explorer.tabs.selected_index]
    explorer.wait()
    return tab.pane


def exported(explorer):
    pane = shown(explorer)
    assert pane.export.value, pane.body.value
    file = base64.b64decode(re.search(r'base64,([^"]+)', pane.export.value)[1])
    return pd.read_csv(io.BytesIO(file), keep_default_na=False)


@pytest.fixture(autouse=True)
def corpus_built_once(demo, monkeypatch):
    monkeypatch.setattr("ldlm_core.experiment.records.load_corpus", lambda name, **reading: demo)


@pytest.fixture
def explorer(local_run, results):
    explorer = opened(results, tab=1)
    yield explorer
    explorer.wait()


def test_records_are_browsed_side_by_side_without_a_model(results):
    explorer = opened(results)
    browse = explorer.browse
    assert explorer.live is None
    browse.left.variant.value = "pure_noise"
    assert exported(explorer)["text"].tolist() == ["Film film film film"]
    browse.left.variant.value = "model"
    browse.right.run.label = "b"
    assert exported(explorer)["run"].tolist() == ["a"] * 3 + ["b"] * 25
    browse.pager.forward.click()
    assert re.search(r"Take \d+", shown(explorer).body.value)[0] == "Take 10"
    browse.facets["level"].label = "0.5"
    browse.search.value = "take 2"
    assert exported(explorer)["text"].tolist() == ["Take 21", "Take 23"]
    browse.search.value = "no such words"
    assert "Nothing to show" in shown(explorer).body.value


def test_training_text_is_compared_only_if_it_is_the_same(results, finished_run):
    sentence = finished_run.corpus().train["text"][7]
    row = {"text": sentence, "variant": "model", "perplexity": 1}
    storage.write_lines(results / "runs/a/samples.jsonl", [row] * 4)
    record = storage.read_record(results / "runs/b/result.json")
    record["provenance"]["data_fingerprint"] = "another"
    storage.write_record(results / "runs/b/result.json", record)
    explorer = opened(results)
    compared = exported(explorer)[["memorisation", "nearest", "similarity"]]
    assert compared.to_numpy().tolist() == [[1, sentence, 1]] * 4
    explorer.browse.left.run.label = "b"
    assert "nearest" not in exported(explorer)
    assert "not on this machine, or has changed" in shown(explorer).body.value


def test_a_damaged_record_spoils_only_itself(results):
    (results / "runs/a/samples.jsonl").write_text('{"text": "cut o')
    explorer = opened(results)
    assert "samples.jsonl is damaged" in shown(explorer).body.value
    explorer.browse.left.run.label = "b"
    assert len(exported(explorer)) == 25


def test_the_controls_reach_the_model(explorer, finished_run):
    sampling = explorer.live.sampling
    assert exported(explorer)["text"].tolist() == finished_run.generate(8)
    sampling.n.value, sampling.length.value, sampling.steps.value = 3, 9, 2
    sampling.seed.value, sampling.guidance.value, sampling.level.value = 5, 2, 0.25
    options = {"length": 9, "sampling_steps": 2, "seed": 5, "guidance": 2}
    assert exported(explorer)["text"].tolist() == finished_run.generate(3, level=0.25, **options)
    sampling.level.value = 1
    assert sampling.label.label == "positive"
    assert "label='positive', guidance=2.0" in exported(explorer)["call"][0]
    sampling.label.label = "negative"
    assert sampling.level.value == 0


def test_the_controls_fit_each_run_in_turn(config):
    controls = SamplingControls(lambda: None)
    controls.fit(SimpleNamespace(config=config, labels=("no", "yes")))
    controls.level.value = 0.3
    own = config.replace(guidance=12, sampling_steps=7)
    controls.fit(SimpleNamespace(config=own, labels=("a", "b", "(none)")))
    assert controls.level.layout.display == "none"
    controls.label.index = 3
    expected = {"label": "(none)", "level": None, "guidance": 12, "sampling_steps": 7}
    assert expected.items() <= controls.options().items()
    controls.fit(SimpleNamespace(config=config, labels=()))
    assert controls.options()["label"] is controls.options()["guidance"] is None


@pytest.mark.parametrize("mode", ["infill", "rewrite", "interpolate"])
def test_the_call_that_is_shown_repeats_the_sentences(explorer, finished_run, mode):
    explorer.live.sampling.n.value, explorer.live.mode.value = 3, mode
    table = exported(explorer)
    assert table["call"][0].startswith(f"run.{mode}(")
    assert table["text"].tolist() == eval(table["call"][0], {"run": finished_run})
    pasted = html.unescape(re.search("import ldlm_core[^<]*", shown(explorer).body.value)[0])
    exec(pasted.replace("; run.", "; texts = run."), namespace := {})
    assert namespace["texts"] == table["text"].tolist()


def test_moved_controls_stay_when_the_run_changes(config):
    controls = SamplingControls(lambda: None)
    controls.fit(SimpleNamespace(config=config, labels=("no", "yes")))
    controls.level.value, controls.guidance.value, controls.steps.value = 0.3, 2, 50
    before = controls.options()
    controls.fit(SimpleNamespace(config=config.replace(decoding="beam"), labels=("no", "yes")))
    assert controls.options() == before | {"decoding": "beam"}


def test_an_error_names_its_control_and_a_moved_run_says_so(explorer, local_run):
    explorer.live.sampling.n.value, explorer.live.mode.value = 1, "interpolate"
    assert "Sentences=1" in shown(explorer).body.value
    local_run.rename(local_run.with_name("moved"))
    explorer.tabs.selected_index = 0
    explorer.browse.size.value = 100
    assert "FileNotFoundError" not in shown(explorer).body.value


def test_bad_input_is_explained_in_place_and_can_be_mended(explorer):
    live = explorer.live
    live.texts["template"].value, live.mode.value = "<b>The film", "infill"
    assert re.search("&lt;b&gt;The film.* has no gap", shown(explorer).body.value)
    assert not live.pane.export.value
    live.texts["template"].value = "The film ___"
    assert exported(explorer)["text"].str.startswith("The film").all()


def test_a_trajectory_plays_up_to_the_finished_sentence(explorer, finished_run):
    live, player = explorer.live, explorer.live.player
    live.sampling.steps.value, live.mode.value = 3, "trajectory"
    assert exported(explorer)["step"].tolist() == [1, 2, 3]
    assert player.play.playing
    player.step.value = 3
    (sentence,) = finished_run.generate(1, sampling_steps=3)
    assert re.sub("<[^>]+>", "", player.frame.value) == f"Step 3 of 3{sentence}"


def test_a_damaged_run_spoils_only_itself(local_run, results, finished_run):
    damaged = shutil.copytree(local_run, local_run.with_name("damaged"))
    (damaged / "config.json").write_text("{")
    (damaged / finished_run.scoring_path.name).touch()  # the newest is opened first
    explorer = opened(results, tab=1)
    assert "config.json is damaged" in shown(explorer).body.value
    explorer.live.run.index = 1
    assert exported(explorer)["text"].tolist() == finished_run.generate(8)


def test_the_notebook_shows_a_widget(local_run, tmp_path):
    source = Path(__file__).parents[3] / "notebooks/inspect_samples.ipynb"
    notebook = papermill.execute_notebook(source, tmp_path / "out.ipynb", {"run": str(local_run)})
    (output,) = notebook.cells[-1].outputs
    assert "application/vnd.jupyter.widget-view+json" in output.data


def test_the_tabs_have_names(results):
    tabs = opened(results).tabs
    assert [tabs.get_title(index) for index in range(2)] == ["Browse", "Generate"]


def test_sentence_vectors_get_guides_and_a_map(sentence_run, results):
    shutil.copytree(sentence_run.path, storage.runs_dir() / sentence_run.path.name)
    explorer = opened(results, tab=1)
    live, controls = explorer.live, explorer.live.sampling
    assert controls.length.layout.display == "none"
    controls.toward.value, controls.like.value = "positive, because", "We loved this witty film."
    live.wording["keywords"].value, controls.temperature.value = "music", 0.5
    rows = exported(explorer)
    assert rows["text"].str.contains("music").all()
    names = {"run": sentence_run, "toward": toward}
    assert eval(rows["call"][0], names) == rows["text"].tolist()
    live.mode.value = "trajectory"
    shown(explorer)
    assert live.player.map.value.count("<title>") == 30
    assert len(re.search(r'points="(.*?)"', live.player.map.value)[1].split()) == 10
    controls.toward.value = "<b>zebra"
    assert "Toward=&#x27;&lt;b&gt;zebra&#x27; is no label" in shown(explorer).body.value

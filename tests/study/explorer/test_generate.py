import html
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import ipywidgets
import papermill
import pytest

from ldlm_core import storage
from ldlm_core.study.explorer.generate import Controls, in_terms_of_controls


@pytest.fixture
def page(local_run, open_tab):
    return open_tab("Generate")


@pytest.fixture
def sentence_page(sentence_run, open_tab):
    shutil.copytree(sentence_run.path, storage.runs_dir() / sentence_run.path.name)
    return open_tab("Generate")


@pytest.fixture
def model(config):
    """Give a function that makes a stand-in for a run, with all that the controls read of one."""

    def stand_in(labels=("no", "yes"), controls=("infill", "length"), **settings):
        return SimpleNamespace(config=config.replace(**settings), labels=labels, controls=controls)

    return stand_in


@pytest.fixture
def controls(model):
    controls = Controls(lambda: None)
    controls.set_model(model())
    return controls


def options(controls):
    return dict(controls.call().options)


def run_shown_code(page):
    """Run the Python in the list's heading, and return its sentences."""
    code = html.unescape(re.search("import ldlm_core[^<]*", page.html())[0])
    exec(code.replace("; run.", "; texts = run."), namespace := {})
    return namespace["texts"]


def test_the_controls_reach_the_model(page, finished_run):
    controls = page.generate.controls
    assert page.exported()["text"].tolist() == finished_run.generate(8)
    controls.n.value, controls.length.value, controls.sampling_steps.value = 3, 9, 2
    controls.seed.value, controls.guidance.value, controls.level.value = 5, 2, 0.25
    expected = finished_run.generate(3, level=0.25, length=9, sampling_steps=2, seed=5, guidance=2)
    assert page.exported()["text"].tolist() == expected
    controls.level.value = 1
    assert controls.label.label == "positive"
    assert "label='positive', n=3, length=9, guidance=2.0" in page.exported()["call"][0]
    controls.label.label = "negative"
    assert controls.level.value == 0


def test_top_p_shows_the_value_in_use(page, finished_run):
    controls = page.generate.controls
    controls.decoding.value = "nucleus"
    assert controls.top_p.value == 0.95
    usual = page.exported()["text"].tolist()
    assert usual == finished_run.generate(8, decoding="nucleus")
    controls.top_p.value = 0.9
    expected = finished_run.generate(8, decoding="nucleus", top_p=0.9)
    assert page.exported()["text"].tolist() == expected != usual


def test_every_control_shows_the_models_own_setting(controls, model):
    settings = {"guidance": 12.3, "sampling_steps": 777, "temperature": 3.33, "top_p": 0.02}
    controls.set_model(model(labels=("a", "b", "c"), decoding="sample", **settings))
    controls.label.value = "c"
    assert {name: getattr(controls, name).value for name in settings} == settings
    assert options(controls).items() >= (settings | {"label": "c"}).items()
    assert controls.level.layout.display == "none"


def test_every_readout_takes_a_typed_number(page):
    """A selection slider's readout can be typed in, but then it only goes blank."""
    widgets = [page.widget]
    for widget in widgets:
        widgets += getattr(widget, "children", ())
    selections = ipywidgets.SelectionSlider | ipywidgets.SelectionRangeSlider
    assert page.generate.controls.sampling_steps in widgets
    assert not any(widget.readout for widget in widgets if isinstance(widget, selections))


@pytest.mark.parametrize("choice", [{"label": "yes"}, {"level": 0.3}])
def test_choices_survive_a_switch_of_models(controls, model, choice):
    choices = {**choice, "guidance": 2, "sampling_steps": 50, "length": 9}
    for name, value in choices.items():
        getattr(controls, name).value = value
    controls.set_model(model(labels=(), controls=("guides",)))
    assert options(controls).keys().isdisjoint({"label", "level", "guidance", "length"})
    controls.set_model(model(decoding="beam"))
    assert options(controls) == {**choices, "n": 8, "seed": 0, "decoding": "beam"}


def test_suggested_sentences_follow_the_model_and_typed_ones_stay(controls, model):
    controls.set_model(model(), ["The film is dull.", "We left."])
    controls.end.value = "My own words."
    controls.set_model(model(), ["The soup is cold.", "We paid."])
    boxes = [controls.template, controls.text, controls.start, controls.end]
    expected = ["The ___ cold.", "The soup is cold.", "The soup is cold.", "My own words."]
    assert [box.value for box in boxes] == expected


def test_a_model_that_cannot_infill_has_no_such_button(controls, model):
    controls.mode.value = "infill"
    controls.set_model(model(controls=("guides",)))
    assert "Infill" not in dict(controls.mode.options)
    assert controls.call().method == "generate"


@pytest.mark.parametrize("mode", ["infill", "rewrite", "interpolate"])
def test_the_call_that_is_shown_repeats_the_sentences(page, finished_run, mode):
    page.generate.controls.n.value, page.generate.controls.mode.value = 3, mode
    table = page.exported()
    assert table["call"][0].startswith(f"run.{mode}(")
    assert table["text"].tolist() == eval(table["call"][0], {"run": finished_run})
    assert table["text"].tolist() == run_shown_code(page)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("n=1 can't be used.", "Sentences: 1 can't be used."),
        ("template='a n=2' has no gap.", "Template: “a n=2” has no gap."),
        ('toward="it\'s" is no label.', "Toward: “it's” is no label."),
        ("text takes 80 tokens.", "Sentence takes 80 tokens."),
        ("It can't. Use generate with a prompt.", "It can't. Use Sample with a prompt."),
    ],
)
def test_messages_name_controls_and_buttons(message, expected):
    assert in_terms_of_controls(message) == expected


def test_bad_input_is_explained_in_place_and_can_be_mended(page):
    controls = page.generate.controls
    controls.text.value, controls.mode.value = "", "rewrite"
    assert "The Sentence box is empty." in page.html()
    controls.template.value, controls.mode.value = "<b>The film", "infill"
    assert "Template: “&lt;b&gt;The film” has no gap" in page.html()
    assert not page.generate.pane.export.value
    controls.template.value = "The film ___"
    assert page.exported()["text"].str.startswith("The film").all()


def test_a_trajectory_plays_up_to_the_finished_sentence(page, finished_run):
    controls, player = page.generate.controls, page.generate.player
    controls.sampling_steps.value, controls.mode.value = 3, "trajectory"
    assert page.exported()["step"].tolist() == [1, 2, 3]
    assert player.play.playing
    player.step.value = 3
    (sentence,) = finished_run.generate(1, sampling_steps=3)
    assert re.sub("<[^>]+>", "", player.frame.value) == f"Step 3 of 3{sentence}"


def test_a_sentence_model_takes_guides(sentence_page):
    controls = sentence_page.generate.controls
    assert controls.length.layout.display == "none"
    controls.toward.value, controls.like.value = "positive, because", "We loved this witty film."
    controls.keywords.value, controls.temperature.value = "music", 0.5
    table = sentence_page.exported()
    assert table["text"].str.contains("music").all()
    assert "toward(run, 'because', 4), run.guide_like(" in table["call"][0]
    assert table["text"].tolist() == run_shown_code(sentence_page)
    controls.toward.value = "<b>zebra"
    assert "Toward: “&lt;b&gt;zebra” is no" in sentence_page.html()


def test_the_map_shows_training_sentences_and_marks_the_current_step(sentence_page, demo):
    sentence_page.generate.controls.mode.value = "trajectory"
    sentence_page.wait()
    player = sentence_page.generate.player
    mapped = set(map(html.unescape, re.findall("<title>(.*?)</title>", player.map.value)))
    assert len(mapped) > 100 and mapped <= set(demo.train["text"])
    path = re.search('points="(.*?)"', player.map.value)[1].split()
    assert len(path) == 10
    for step in (1, 4, 10):
        player.step.value = step
        marker = re.search('"ldlm-current" cx="(.*?)" cy="(.*?)"', player.map.value)
        assert ",".join(marker.groups()) == path[step - 1]


def test_a_damaged_or_moved_run_spoils_only_itself(local_run, open_tab, finished_run):
    damaged = shutil.copytree(local_run, local_run.with_name("damaged"))
    (damaged / "config.json").write_text("{")
    (damaged / finished_run.scoring_path.name).touch()  # the newest is opened first
    page = open_tab("Generate")
    assert "config.json is damaged" in page.html()
    page.generate.model.index = 1
    assert page.exported()["text"].tolist() == finished_run.generate(8)
    local_run.rename(local_run.with_name("moved"))
    page.tabs.selected_index, page.browse.left.run.index = 0, 1
    assert "FileNotFoundError" not in page.html()


def test_the_notebook_shows_a_widget(local_run, tmp_path):
    source = Path(__file__).parents[3] / "notebooks/inspect_samples.ipynb"
    notebook = papermill.execute_notebook(source, tmp_path / "out.ipynb", {"run": str(local_run)})
    (output,) = notebook.cells[-1].outputs
    assert "application/vnd.jupyter.widget-view+json" in output.data


def test_a_model_of_words_gets_its_own_controls(words_run, open_tab, tmp_path):
    shutil.copytree(words_run.path, storage.runs_dir() / words_run.path.name)
    page, text = open_tab("Generate"), "Zürich was rather shallow."
    controls = page.generate.controls
    assert "beam" not in dict(controls.decoding.options) and controls.toward_weight.value == 1
    controls.mode.value, controls.text.value, controls.keep.value = "rewrite", text, "Zürich"
    controls.label.value, controls.candidates.value = "positive", 4
    expected = words_run.rewrite(text, 8, label="positive", keep=["Zürich"], candidates=4)
    assert page.exported()["text"].tolist() == run_shown_code(page) == expected
    assert "ldlm-changed" in page.html()
    (tmp_path / "tags.csv").write_text("text,tags\nThe film was .,DET NOUN VERB END\n")
    controls.mode.value, controls.tags.value = "generate", "DET _ _ END"
    assert "Tag file box is empty" in page.html()
    controls.tag_file.value = str(tmp_path / "tags.csv")
    assert page.exported()["text"].tolist() == run_shown_code(page)
    assert all(re.fullmatch(r"The \w+ \w+\.", own) for own in run_shown_code(page))


@pytest.mark.parametrize("mode", ["generate", "infill", "rewrite", "interpolate", "trajectory"])
def test_the_usual_controls_suit_a_flow_model(flow_run, mode):
    controls = Controls(lambda: None)
    controls.set_model(flow_run, ["We loved this witty film.", "We hated this dull story."])
    controls.mode.value = mode
    rows = controls.call().listing(flow_run, SimpleNamespace(name="flow")).rows
    assert len(rows) > 1 and rows["text"].str.len().all()


def test_a_failed_edit_is_marked(words_run):
    controls = Controls(lambda: None)
    controls.set_model(words_run, ["We loved this witty film."])
    controls.mode.value, controls.label.value, controls.strength.value = "rewrite", "negative", 0
    source = SimpleNamespace(name="words")
    assert controls.call().listing(words_run, source).rows["failed"].notna().all()
    controls.label.value = "positive"
    assert controls.call().listing(words_run, source).rows["failed"].isna().all()

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ldlm_core import Config, score
from ldlm_core.data import demo_label
from ldlm_core.data.text import normalise
from ldlm_core.models.vocabulary import split_words
from ldlm_core.study.cli import main
from ldlm_core.study.experiment.keys import scoring_folder


@pytest.fixture
def ldlm(capfd, tmp_path, monkeypatch):
    """Run a command, and give its lines of output or, if it should fail, its message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        found = main(list(map(str, arguments)))
        shown = capfd.readouterr()
        assert found == status, shown.err
        return shown.err if status else shown.out.splitlines()

    return run


def test_help_lists_every_command_and_setting(ldlm):
    commands = "train generate rewrite infill score grid compare export explore notebooks"
    assert all(f"  {name} " in "\n".join(ldlm("--help")) for name in commands.split())
    options = "\n".join(ldlm("train", "--help"))
    assert all(f"--{name.replace('_', '-')} " in options for name in Config.model_fields)
    assert ldlm("--version")[0].startswith("ldlm, version 0.")
    assert "--learning-rate" in ldlm("train", "--lerning-rate", "1", status=2)
    assert "steps='many'" in ldlm("train", "--steps", "many", status=2)


def test_train_makes_the_apis_folder_and_suggests_a_command_that_works(ldlm, config):
    Path("p.yaml").write_text(yaml.safe_dump(config.model_dump(exclude_unset=True)))
    options = ["--learning_rate", "1e-3", "--class-conditioning", "false", "--pool-samples"]
    *_, results, advice = ldlm("train", "-f", "p.yaml", *options)
    same = config.replace(learning_rate=1e-3, class_conditioning=False, pool_samples=True)
    assert results == f"Results: {scoring_folder(same)}"
    assert len(ldlm(*shlex.split(advice.removeprefix("Next, try: ldlm ")))) == 5
    assert any(line.startswith("Runs with dataset demo") for line in ldlm("compare"))


def test_text_commands_write_what_the_api_does(ldlm, words_run, demo):
    run, text = words_run, demo.test["text"][0]
    assert ldlm(
        "generate", run.path, "-n", 3, "--length", 7, "--seed", 4, "--keywords", "Zürich"
    ) == (run.generate(3, length=7, seed=4, keywords=["Zürich"]))
    assert ldlm("infill", run.path, "The ___ was ___.") == run.infill("The ___ was ___.")
    assert ldlm("rewrite", run.path, text, "--label", "negative", "--candidates", 4) == (
        run.rewrite(text, label="negative", candidates=4)
    )


def test_labelled_data_needs_no_loop(ldlm, words_run):
    ldlm("generate", words_run.path, "-n", 10, "--each-label", "-o", "made.jsonl")
    rows = list(map(json.loads, Path("made.jsonl").read_text().splitlines()))
    assert [row["label"] for row in rows] == ["negative"] * 10 + ["positive"] * 10
    assert sum(demo_label(normalise(row["text"])) == row["label"] for row in rows) >= 12
    assert "exists already" in ldlm("generate", words_run.path, "-o", "made.jsonl", status=2)


def test_a_file_is_edited_and_scored_as_the_api_would(ldlm, words_run, demo, tiny):
    given = demo.test.head(12)
    wanted = given["label"].map({"negative": "positive", "positive": "negative"})
    Path("in.csv").write_text(given.assign(Wanted=wanted).to_csv(index=False, sep=";") + ";;\n")
    ldlm("rewrite", words_run.path, "-i", "in.csv", "--label-column", "wanted", "-o", "out.csv")
    edited = pd.read_csv("out.csv")
    assert edited["original"].tolist() == given["text"].tolist()
    assert edited["label"].tolist() == wanted.tolist()
    models = {"oracle": "none", "judge": "none", "classifier": tiny["classifier"]}
    scores = score(edited["text"], "demo", sources=edited["original"], labels=wanted, **models)
    accuracy = scores.query("metric == 'label_accuracy'")["value"].iloc[0]
    options = [f"--{name}={value}" for name, value in models.items()]
    lines = ldlm("score", "out.csv", "--dataset", "demo", *options)
    assert lines[1].startswith(f"Label accuracy: {accuracy:.3f}, where copying the input gets 0.0")
    assert lines[2].startswith("BLEU against sources")


def test_guides_come_from_files_and_travel_with_an_export(ldlm, words_run, demo):
    demo.train.head(300).to_csv("mood.csv", index=False)
    words = [[word.strip() for word in split_words(text)] for text in demo.train["text"][:200]]
    tags = [["END" if word == "." else "WORD" for word in own] for own in words]
    tagged = {"text": map(" ".join, words), "tags": map(" ".join, tags)}
    pd.DataFrame({name: list(own) for name, own in tagged.items()}).to_csv("pos.csv", index=False)
    guides = ["--guide", "mood=mood.csv", "--guide", "pos.csv"]
    ldlm("export", words_run.path, "model", *guides)
    asked = ["--toward", "mood=negative", "--tags", "WORD WORD WORD WORD END"]
    texts = ldlm("generate", "model", *asked)
    assert texts == ldlm("generate", words_run.path, *guides, *asked)
    assert all(len(split_words(text)) == 5 and text.endswith(".") for text in texts)
    assert "Did you mean 'negative'" in ldlm("generate", "model", "--toward", "negativ", status=2)


def test_explore_opens_a_copy_of_the_notebook_on_the_run(ldlm, words_run, monkeypatch):
    calls = []
    monkeypatch.setattr("subprocess.call", lambda command, env: calls.append(command))
    ldlm("explore", "--run", words_run.path, "--no-browser")
    *_, notebook, option = calls[0]
    assert option == "--no-browser" and str(words_run.path) in Path(notebook).read_text()

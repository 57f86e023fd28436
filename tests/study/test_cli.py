import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ldlm_core import Config, score
from ldlm_core.data import demo_label
from ldlm_core.data.text import normalise
from ldlm_core.models.vocabulary import split_words
from ldlm_core.study.cli import _naming_options, main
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
    assert "--steps 'many'" in ldlm("train", "--steps", "many", status=2)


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
    assert edited["obeyed"].tolist() == words_run.obeys(edited["text"], label=wanted)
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


def test_line_i_of_the_output_answers_line_i(ldlm, words_run):
    lines = ["The film was dull.", "Text", "", "We hated it, and we left.", "👨‍👩‍👧 می‌خواهم a\xa0b"]
    Path("in.txt").write_text("\n".join(lines), "utf-8")
    assert ldlm("rewrite", words_run.path, "-i", "in.txt", "--strength", 0) == lines


def test_a_bad_row_is_named_before_any_is_written(ldlm, words_run, monkeypatch):
    Path("in.txt").write_text("The film was dull.\n" * 99 + "film " * 30)
    edited = []
    monkeypatch.setattr(
        type(words_run.model), "vary", lambda _, texts, *a: edited.extend(texts) or texts
    )
    message = ldlm("rewrite", words_run.path, "-i", "in.txt", "-o", "out.txt", status=2)
    assert "in.txt, line 100: text takes 30 tokens" in message
    assert not edited and not Path("out.txt").exists()


def test_finished_rows_outlast_ctrl_c(ldlm, words_run, monkeypatch):
    Path("in.txt").write_text("The film was dull.\n" * 64 + "Stop here.")

    def vary(model, texts, request, strength):
        if "Stop here." in texts:
            raise KeyboardInterrupt
        return texts

    monkeypatch.setattr(type(words_run.model), "vary", vary)
    ldlm("rewrite", words_run.path, "-i", "in.txt", "-o", "out.csv", status=130)
    assert pd.read_csv("out.csv")["text"].tolist() == ["The film was dull."] * 64


def test_an_output_that_appears_meanwhile_is_kept(ldlm, words_run, monkeypatch):
    def appear(*_):
        Path("out.txt").write_text("mine")
        return []

    monkeypatch.setattr("ldlm_core.study.cli.text._guides", appear)
    assert "exists already" in ldlm("generate", words_run.path, "-o", "out.txt", status=2)
    assert Path("out.txt").read_text() == "mine"


def test_what_one_command_writes_the_next_reads(ldlm, words_run):
    Path("in.txt").write_text("-1\n=1 + the film\n")
    ldlm("rewrite", words_run.path, "-i", "in.txt", "--strength", 0, "-o", "out.csv")
    assert "'=1" in Path("out.csv").read_text("utf-8")
    assert ldlm("rewrite", words_run.path, "-i", "out.csv", "--strength", 0) == [
        "-1",
        "=1 + the film",
    ]


def test_a_kept_phrase_keeps_its_comma(ldlm, words_run):
    options = "--keep", "Dull, Ohio", "--strength", 1, "-n", 12, "--candidates", 1
    edits = ldlm("rewrite", words_run.path, "We loved Dull, Ohio.", *options)
    assert all("Dull, Ohio" in text for text in edits)


def test_messages_name_the_commands_options(ldlm, words_run):
    assert "--top-p 2.0 can't" in ldlm("generate", words_run.path, "--top-p", 2, status=2)
    message = ldlm("generate", words_run.path, "--label", "top_p=2", status=2)
    assert "--label 'top_p=2' is not" in message
    advice = _naming_options("Give trust_code=True, or trust_code='edited'.", ["generate"])
    assert advice == "Give --trust-code, or trust_code='edited'."


EDITS = {
    "chinese": {"text": "今天的面条很好吃。", "reference": "今天的面条很好吃。"},
    "thai": {"text": "อาหารอร่อยมาก", "reference": "อาหารอร่อยมาก"},
    "spaced": {"text": "i do n't think it 's good .", "reference": "i don't think it's good."},
    "list": {"text": "the soup was warm .", "references": ["we liked it", "the soup was warm ."]},
    "columns": {"text": "the soup was warm .", "ref0": "the soup was warm .", "ref1": "we like it"},
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_output_that_equals_a_reference_scores_100(ldlm, kind):
    Path("edits.jsonl").write_text(f"{json.dumps(EDITS[kind])}\n" * 10)
    named = ["--reference-column", "ref0", "--reference-column", "ref1"] * (kind == "columns")
    options = "--dataset", "demo", "--oracle", "none", "--judge", "none"
    shown = "\n".join(ldlm("score", "edits.jsonl", *options, *named))
    assert all(f"{name}: 100.0" in shown for name in ("references", "chrF", "ROUGE-L"))


def test_a_report_touches_only_the_files_that_it_wrote(ldlm, finished_run):
    Path("effects.csv").write_text("mine")
    for _ in range(2):
        ldlm("compare", finished_run.path, "--report", ".")
    Path("samples.csv").write_text("edited")
    assert "samples.csv" in ldlm("compare", finished_run.path, "--report", ".", status=2)
    assert [Path(k).read_text() for k in ("effects.csv", "samples.csv")] == ["mine", "edited"]


def test_collecting_never_moves_a_run(ldlm, finished_run):
    shutil.copytree(finished_run.path, run := Path("study/runs/mine"))
    assert "no collected record" in ldlm(
        "collect", run, "--into", "study", "--name", "mine", status=2
    )
    assert (run / "weights.safetensors").exists()


def test_an_export_fills_an_empty_folder_and_leaves_it_the_same_one(ldlm, words_run, monkeypatch):
    (here := Path("here").absolute()).mkdir(mode=0o750)
    (here / ".here.draft-killed").mkdir()
    monkeypatch.chdir(here)
    before = here.stat()
    ldlm("export", words_run.path, ".", "--repo-id", "someone/model")
    assert (here.stat().st_ino, here.stat().st_mode) == (before.st_ino, before.st_mode)
    assert not list(here.glob(".*")) and len(ldlm("generate", ".")) == 5
    card = Path("README.md").read_text("utf-8")
    assert all(
        part in card for part in ("pip install", "load_run('someone/model')", "language: en")
    )


def test_other_kinds_of_model_folder_are_named(ldlm, words_run, tiny):
    assert "ordinary transformers model" in ldlm("generate", tiny["gpt2"], status=2)
    ldlm("export", words_run.path, "cloned")
    Path("cloned/model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in ldlm("generate", "cloned", status=2)


def test_a_run_that_diverged_fails_its_command_and_its_grid(ldlm, config):
    settings = config.model_dump(exclude_unset=True) | {"learning_rate": 3.0, "sampling_repeats": 1}
    Path("p.yaml").write_text(yaml.safe_dump(settings))
    Path("grid.yaml").write_text(yaml.safe_dump({"cells": {"hot": settings}}))
    assert "diverged" in ldlm("train", "-f", "p.yaml", status=1)
    ldlm("grid", "grid.yaml", status=1)


def test_a_setting_with_no_effect_is_refused(ldlm):
    assert "--lora-rank has no effect without lora" in ldlm("train", "--lora-rank", 64, status=2)

"""The `score` command and the `score_samples` notebook, which must agree with `score`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ldlm_core import InputError, run_experiment, score, storage
from ldlm_core.evaluation.scores import SCORING_VERSION, read_scores
from ldlm_core.study.cli import main
from ldlm_core.study.collect import collect
from ldlm_core.study.rescoring import Rescoring, rescore

NO_MODELS = {"oracle": "none", "judge": "none"}


def rescored(samples, **options):
    (scores,) = rescore(Rescoring(samples=samples, **NO_MODELS, **options)).values()
    return scores


def value(scores, metric):
    return scores.query("metric == @metric and variant == 'model'")["value"].mean()


def write(file, texts):
    table = pd.DataFrame({"text": texts, "id": range(len(texts))})
    if file.suffix == ".txt":
        file.write_text("".join(f"{text}\n" for text in texts))
    elif file.suffix == ".csv":
        table.to_csv(file, index=False)
    else:
        table.to_json(file, orient="records", lines=True)
    return file


@pytest.fixture
def record(finished_run, tmp_path):
    return collect([finished_run.path], tmp_path / "results", "mine")[0]


def test_the_notebook_scores_a_record_as_its_sentences_and_keeps_its_files(
    run_cells, finished_run, record, tiny
):
    models = {"oracle": tiny["gpt2"], "judge": tiny["judge"]}
    before = {file: file.read_bytes() for file in record.iterdir()}
    run_cells("score_samples", samples="results/runs/m*", name="again", **models)
    texts = finished_run.samples.query("label.isna()")["text"]
    expected = score(texts, finished_run.corpus(), **models).drop(columns="dataset")
    pd.testing.assert_frame_equal(read_scores(record / "again.csv"), expected)
    about = json.loads((record / "again.json").read_text())
    assert (about["scoring_version"], about["dataset"]) == (SCORING_VERSION, "demo")
    assert "mauve" in about["missing_scores"]
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize("name", ["mine.txt", "mine.csv", "samples.jsonl"])
def test_a_files_empty_samples_count(demo, tmp_path, name):
    texts = [own for text in demo.validation["text"][:20] for own in ("", text)]
    found = rescored(write(tmp_path / name, texts), dataset="demo")
    pd.testing.assert_frame_equal(found, score(texts, "demo", **NO_MODELS))
    assert (set(found["n"]), value(found, "unfinished")) == ({40}, 0.5)


def test_a_long_sorted_file_is_sampled_at_random(demo, tmp_path):
    texts = ["A finished film."] * len(demo.test) + ["An unfinished"] * len(demo.test)
    file = write(tmp_path / "sorted.txt", texts)
    found = rescored(file, dataset="demo")
    pd.testing.assert_frame_equal(found, score(texts, "demo", **NO_MODELS))
    for scores in (found, rescored(file, dataset="demo", n=50, draws=2)):
        assert value(scores, "unfinished") == pytest.approx(0.5, abs=0.15)


def test_the_command_names_its_corpus_and_explains_a_missing_score(demo, tiny, tmp_path, capsys):
    table = {"prompt": demo.test["text"][:12], "output": demo.train["text"][:12]}
    pd.DataFrame(table).to_csv(file := tmp_path / "pairs.csv", index=False)
    command = ["score", str(file), "--text-column", "output", "--oracle", tiny["gpt2"]]
    assert main([*command, "--judge", "none"]) == 2
    assert "Name the corpus" in capsys.readouterr().err
    assert main([*command, "--judge", "none", "--dataset", "demo"]) == 0
    shown = capsys.readouterr().out
    assert "against the corpus demo" in shown and "Memorisation: 1.000" in shown
    assert "MAUVE is missing at n = 12" in shown


def test_a_run_knows_its_own_corpus_and_lends_it_to_a_file(config, demo, tmp_path):
    own = write(tmp_path / "own.txt", demo.train["text"][:300].tolist())
    run = run_experiment(config.replace(dataset=own))
    assert set(rescored(run.path)["dataset"]) == {"own"}
    assert rescored(run.scoring_path / "samples.jsonl").equals(rescored(run.path))
    file = write(tmp_path / "mine.txt", run.corpus().train["text"][:20].tolist())
    assert value(rescored(file, dataset=run.path), "copied") == 1
    (record,) = collect([run.path], tmp_path / "results")
    with pytest.raises(InputError, match="Set dataset to that file"):
        rescored(record)
    with pytest.raises(InputError, match="trained on other text"):
        rescored(record, dataset="demo")


def test_a_copy_of_a_runs_samples_keeps_its_variants_apart(tuned_run, tmp_path):
    copy = shutil.copy(tuned_run.scoring_path / "samples.jsonl", tmp_path / "copy.jsonl")
    found = rescored(copy, dataset=tuned_run.path, variants="model, pure_noise")
    assert found.equals(rescored(tuned_run.path, variants="model, pure_noise"))
    assert set(found["variant"]) == {"model", "pure_noise", "reference"}


def test_files_of_one_name_keep_their_own_scores(demo, tmp_path):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        write(tmp_path / split / "out.txt", demo.splits[split]["text"][:10].tolist())
    found = rescore(Rescoring(samples=tmp_path / "*/out.txt", dataset="demo", **NO_MODELS))
    assert [value(scores, "copied") for scores in found.values()] == [0, 1]


def test_no_name_overwrites_a_file_of_a_run_even_where_it_is_absent(finished_run, record):
    stems = {file.stem for file in finished_run.path.rglob("[!.]*.*")}
    assert "sources" in stems
    for name in [*stems, "Scores"]:
        with pytest.raises(InputError, match="would overwrite"):
            rescored(record, name=name)


@pytest.mark.parametrize("theirs", ["mine-again.csv", "mine-again.json"])
def test_a_rescoring_replaces_an_earlier_one_but_no_file_of_the_users(demo, tmp_path, theirs):
    file = write(tmp_path / "mine.txt", demo.test["text"][:10].tolist())
    Path(tmp_path, theirs).write_text("{}")
    with pytest.raises(InputError, match="would overwrite"):
        rescored(file, dataset="demo", name="again")
    for seed in (0, 1):
        rescored(file, dataset="demo", name="other", seed=seed)
    assert set(read_scores(tmp_path / "mine-other.csv")["seed"]) == {1}


def test_a_record_with_withheld_samples_is_no_fair_draw(finished_run, tmp_path):
    (record,) = collect([finished_run.scoring_path], tmp_path / "results")
    first, *rest = storage.read_lines(record / "samples.jsonl")
    storage.write_lines(record / "samples.jsonl", [first | {"text": None}, *rest])
    with pytest.raises(InputError, match="withholds samples"):
        rescored(record)

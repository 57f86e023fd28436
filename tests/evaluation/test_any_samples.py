"""`score`, the judge, and the notebooks that rescore and calibrate."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from ldlm_core import InputError, load_run, run_experiment, score
from ldlm_core.config import keyed_settings
from ldlm_core.evaluation.faults import length_distance
from ldlm_core.evaluation.judge import Judge
from ldlm_core.evaluation.scorer import METRICS
from ldlm_core.evaluation.scores import read_scores
from ldlm_core.generation.gaussian import fitted_gaussian
from ldlm_core.runtime import storage
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import find_model
from ldlm_core.study.collect import collect
from ldlm_core.study.grid.plan import is_record_of


@pytest.fixture
def readers(tiny):
    return {"oracle": tiny["gpt2"], "judge": tiny["judge"]}


def values(scores, variant="model"):
    return scores[scores["variant"] == variant].set_index("metric")["value"]


def spaced(texts):
    return [re.sub(r"([.,])", r" \1", text) for text in texts]


def test_a_runs_own_sentences_get_its_own_rows(config, readers):
    run = run_experiment(
        config.replace(**readers, class_conditioning=False, mauve_repeats=5, pool_samples=False)
    )
    rows = score(run.samples.query("seed == 1")["text"], run.corpus(), seed=1, **readers)
    assert list(rows) == list(run.scores) and set(rows["metric"]) >= set(METRICS)
    both = rows.merge(run.scores, "left", [*rows.columns.drop("value")])
    assert both["value_x"].tolist() == pytest.approx(
        both["value_y"].tolist(), rel=1e-4, nan_ok=True
    )
    assert values(rows.assign(value=rows["oracle"]))[["mauve", "judge_mauve"]].tolist() == [
        "gpt2",
        "judge",
    ]


def test_spacing_on_either_side_changes_no_score(real_models, demo):
    """The tiny tokenizers can't see spaces."""
    apart = replace(demo, **{k: v.assign(text=spaced(v["text"])) for k, v in demo.splits.items()})
    texts, readers = demo.validation["text"][:20].tolist(), {"oracle": "distilgpt2", "judge": None}
    expected = score(texts, demo, **readers)
    pd.testing.assert_frame_equal(score(texts, apart, **readers), expected)
    pd.testing.assert_frame_equal(score(spaced(texts), demo, **readers), expected)


def test_a_pretokenised_corpus_keeps_its_spacing_and_outdates_old_scores(
    config, demo, tmp_path, caplog
):
    (file := tmp_path / "apart.txt").write_text("\n".join(spaced(demo.train["text"][:300])))
    run = run_experiment(config.replace(dataset=file))
    for texts in (run.samples["text"], load_run(run.path).generate(10)):
        assert "".join(texts).count(" .") == "".join(texts).count(".") > 5
    # As the release left it: under the key of the settings alone, and without the new field.
    revisions = {"oracle": run.result["provenance"]["oracle_revision"]}
    old = run.path / storage.key_of(keyed_settings(config, "scoring") | revisions)
    result = {key: value for key, value in run.result.items() if key != "spaced_marks"}
    storage.write_record(run.scoring_path.rename(old) / "result.json", result)
    assert "OUTDATED" not in caplog.text
    assert load_run(old).metrics == result["metrics"]
    assert caplog.text.count("OUTDATED") == 1
    assert " ." not in "".join(load_run(old).generate(10))
    (record,) = collect([old], tmp_path / "results")
    assert not is_record_of(run.config, record)
    again = run_experiment(run.config)
    assert (again.path, again.scoring_path != old, old.exists()) == (run.path, True, True)
    assert is_record_of(run.config, collect([again.scoring_path], tmp_path / "results")[0])


def test_worked_faults(demo):
    texts = [
        *demo.train["text"][:3],
        "The narrative narrative lacks substance.",
        "Fast paced fast paced!",
        "It is good and so it is good, they say.",
        "And then the",
        ".......",
        "",
        'He said, "Go."',
    ]
    found = values(score(texts, demo, oracle=None, judge="none"))
    assert found[["copied", "unfinished"]].tolist() == [0.3, 0.3]
    assert found["repetition"] == 0.3
    assert not {"mauve", "judge_mauve", "perplexity"} & set(found.index)
    assert length_distance(["a b", "a b c d."], ["a, b c", "a b c d e f g"]) == (1 + 3) / 2


def test_the_judge_is_the_mean_of_transformers_states(tiny, demo):
    texts = [*demo.test["text"][:5], ""]
    model, tokenizer = (kind.from_pretrained(tiny["judge"]) for kind in (AutoModel, AutoTokenizer))
    alone = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in texts]
    judge = Judge(find_model("judge", tiny["judge"]), Compute.choose("cpu"))
    np.testing.assert_allclose(
        judge.features(texts), [x.mean(0).tolist() for x in alone], atol=1e-5
    )


def test_one_split_is_read_and_no_other(demo, readers):
    blind = replace(demo, test=demo.test[:0])
    rows = score(demo.train["text"][:30], blind, split="validation", **readers)
    assert set(rows["reference"].dropna()) == {"validation"} and set(rows["n"]) == {30}
    assert (values(rows)["copied"], values(rows, "reference")["copied"]) == (1, 0)


def test_held_out_text_is_a_ceiling_where_the_test_split_is_not(demo, readers):
    shifted = demo.test.assign(text=demo.test["text"].str.rstrip("."))
    corpus = replace(demo, test=shifted, held_out=demo.train[:300])
    held, test = (
        values(score(demo.validation["text"][:100], corpus, split=split, **readers), "reference")
        for split in ("held_out", "test")
    )
    assert held["detector"] < 0.65 < 0.9 < test["detector"]
    assert held["copied"] == 0


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([], {}, "is empty"),
        ("One string.", {}, "Give a list"),
        (["A film."] * 9, {}, "at least 10"),
        ([" "] * 10, {}, "nothing to score"),
        (["A film."] * 10 + [None], {}, r"texts.10. is None"),
        (["A film."] * 10, {"split": "held_out"}, "test, validation"),
        (["A film."] * 10, {"seed": -1}, "seed=-1"),
        (["A film."] * 10, {"judge": "gpt2"}, "not a masked language model"),
    ],
)
def test_what_cant_be_scored_is_refused(tiny, texts, options, message):
    options = {name: tiny.get(value, value) for name, value in options.items()}
    with pytest.raises(InputError, match=message):
        score(texts, "demo", **{"oracle": None, "judge": None, **options})


@pytest.mark.parametrize(
    ("filler", "notice"), [("", "90% of the sentences are empty"), ("No.", "identical")]
)
def test_a_degenerate_set_is_scored_whole_with_a_notice(readers, caplog, filler, notice):
    assert set(score(["A film.", *[filler] * 9], "demo", **readers)["n"]) == {10}
    assert notice in caplog.text


def test_the_fitted_gaussian_has_the_latents_moments(finished_run, demo):
    model, texts = load_run(finished_run.path, device="cpu")._model, demo.train["text"].tolist()
    real = model.encode(texts)
    noise, mask = model.start(range(len(real)), np.array([len(x) for x in real]))
    drawn = fitted_gaussian(model, texts).sample(None, noise, [999])
    first = torch.stack([x[0] for x in real])
    torch.testing.assert_close(drawn[:, 0].mean(0), first.mean(0), atol=0.12, rtol=0)
    torch.testing.assert_close(
        torch.cov(drawn[mask].T), torch.cov(torch.cat(real).T), atol=0.08, rtol=0
    )


def test_a_file_and_a_record_are_scored_as_their_sentences_are(
    run_cells, finished_run, readers, tmp_path
):
    (record,) = collect([finished_run.path], tmp_path / "results", "mine")
    before = {file: file.read_bytes() for file in record.iterdir()}
    texts = finished_run.samples.query("label.isna()")["text"]
    run_cells("score_samples", samples="results/runs/m*", name="again", **readers)
    expected = score(texts, finished_run.corpus(), **readers)
    pd.testing.assert_frame_equal(read_scores(record / "again.csv"), expected)
    assert {file: file.read_bytes() for file in before} == before
    (tmp_path / "mine.csv").write_text("My samples\n\n" + texts.rename("Text").to_csv(sep=";"))
    found = run_cells(
        "score_samples", samples="mine.csv", dataset="demo", oracle="none", judge="none"
    )["scores"]
    assert values(found["mine.csv"])["diversity"] == values(expected)["diversity"]
    with pytest.raises(InputError, match="would overwrite"):
        run_cells("score_samples", samples=str(record), name="Scores")


def test_calibration_shows_each_damage_by_its_dose(run_cells, tiny):
    readers = {"oracle": tiny["gpt2"], "judges": tiny["judge"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("notebooks.helpers.calibration.DOSES", (0.5,))
        patch.setattr("ldlm_core.evaluation.scorer.mauve_score", lambda *_: 1.0)
        scores = run_cells("calibrate_metrics", dataset="demo", n=40, halvings=2, **readers)[
            "scores"
        ]
    table = scores.query("seed == 0").pivot_table("value", "damage", "metric")
    assert table.loc["marks spaced"].equals(table.loc["none"])
    assert (
        table.loc["last stop dropped", "unfinished"] == table.loc["training text", "copied"] == 0.5
    )
    assert table.loc["phrase repeated", "repetition"] >= 0.5 > table.loc["none", "repetition"]
    assert table.loc["words swapped", "length_distance"] == table.loc["none", "length_distance"]
    assert table.loc["half a sentence", "length_distance"] > 1.5

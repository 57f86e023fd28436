"""`score`, which evaluates sentences from any model."""

import re
from dataclasses import replace

import pandas as pd
import pytest

from ldlm_core import InputError, load_run, run_experiment, score
from ldlm_core.evaluation.metrics import length_distance
from ldlm_core.evaluation.scorer import METRICS
from ldlm_core.evaluation.scores import MIN_MAUVE_N
from ldlm_core.models.files import key_of, write_record
from ldlm_core.study.collect import collect
from ldlm_core.study.config import keyed_settings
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
    assert set(rows.pop("dataset")) == {"demo"}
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
    old = run.path / key_of(keyed_settings(config, "scoring") | revisions)
    result = {k: v for k, v in run.result.items() if k not in ("spaced_marks", "scoring_version")}
    write_record(run.scoring_path.rename(old) / "result.json", result)
    assert "scoring version 1" not in caplog.text
    assert load_run(old).metrics == result["metrics"]
    assert caplog.text.count("scoring version 1") == 1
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


def test_one_split_is_read_and_no_other(demo, readers):
    blind = replace(demo, test=demo.test[:0])
    rows = score(demo.train["text"][:30], blind, split="validation", **readers)
    assert set(rows["reference"].dropna()) == {"validation"} and set(rows["n"]) == {30}
    assert (values(rows)["copied"], values(rows, "reference")["copied"]) == (1, 0)


@pytest.fixture
def like_e2e(demo):
    """Its test split is of another distribution, so it sets some of its training text apart."""
    shifted = demo.test.assign(text=demo.test["text"].str.rstrip("."))
    return replace(demo, test=shifted, held_out=demo.train[:300])


def test_real_text_passes_by_default_where_the_test_split_is_shifted(like_e2e, demo, readers):
    texts = demo.validation["text"][:100]
    usual, test = (score(texts, like_e2e, **split, **readers) for split in ({}, {"split": "test"}))
    assert set(usual["reference"].dropna()) == {"held_out"}
    for variant in ("model", "reference"):
        assert values(usual, variant)["judge_mauve"] > 0.7 > values(test, variant)["judge_mauve"]
        assert values(usual, variant)["detector"] < 0.65 < 0.9 < values(test, variant)["detector"]


@pytest.mark.parametrize(("split", "copied"), [("auto", 1), ("held_out", 0)])
def test_held_out_text_counts_as_training_text_unless_it_is_asked_for(like_e2e, split, copied):
    rows = score(like_e2e.held_out["text"][:30], like_e2e, split=split, oracle=None, judge=None)
    assert (values(rows)["copied"], values(rows, "reference")["copied"]) == (copied, 0)


def test_mauve_is_missing_with_its_reason_below_the_smallest_n(demo, readers, caplog):
    found = values(score(["The film is"] * (MIN_MAUVE_N - 1), demo, **readers))
    assert found[["mauve", "judge_mauve"]].isna().all() and found["detector"] > 0.9
    assert f"fewer than {MIN_MAUVE_N} samples" in caplog.text


@pytest.mark.parametrize("dataset", [(), ("auto",)])
def test_the_corpus_is_never_guessed(dataset):
    with pytest.raises(InputError, match="Name the corpus"):
        score(["A film."] * 10, *dataset, oracle=None, judge=None)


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

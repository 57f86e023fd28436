import pandas as pd
import pytest

from ldlm_core import Config
from ldlm_core.evaluation import diversity
from ldlm_core.evaluation.draws import Draw, Sizes
from ldlm_core.evaluation.oracle import Oracle
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.scorer import COUNTING, Scorer, Task
from ldlm_core.evaluation.scores import headline, read_scores, score_row, score_table, summarise
from ldlm_core.experiment.parts import choose_compute
from ldlm_core.runtime import progress
from ldlm_core.runtime.pretrained import find_model


def sizes(preset, available=5000):
    return [
        (draw.n, len(draw.seeds)) for draw in Config(preset=preset).pick(Sizes).draws(available)
    ]


def test_presets_report_at_100_and_at_the_full_n():
    assert sizes("thesis") == [(100, 1)] * 5 + [(1000, 1)] * 5
    assert sizes("laptop") == [(100, 1)] * 5 + [(500, 5)]
    assert sizes("laptop", available=300)[-1] == (300, 5)


def test_references_are_random_and_redrawn_for_each_seed(demo):
    first, again, second = (Draw((seed,), 50).real(demo, "test") for seed in (0, 0, 1))
    assert first == again != second
    assert len(set(first)) == 50
    assert first != demo.test["text"][:50].tolist()


def test_known_samples_get_their_known_scores(config, demo):
    """A model that recites its training text, and gives the opposite of the label asked for."""
    config, train = config.replace(samples=50), demo.train
    sources = {
        None: train["text"],
        "negative": train["text"][train["label"] == "positive"],
        "positive": train["text"][train["label"] == "negative"],
    }
    rows = [
        {"text": text, "label": label, "seed": i // 50, "variant": "model"}
        for label, texts in sources.items()
        for i, text in enumerate(texts[:100])
    ]
    oracle = Oracle(find_model("oracle", config.oracle), choose_compute(config))
    scores = score_table(
        evaluate(pd.DataFrame(rows), Scorer(demo, oracle, mauve_repeats=1), config.pick(Sizes))
    )
    full = scores[scores["n"] == 100].groupby(["metric", "variant"])["value"].mean()
    assert full["memorisation", "model"] == full["in_grammar", "model"] == 1
    assert full["in_grammar_with_label", "model"] == 0
    assert full["class_alignment", "model"] < 1 < full["class_alignment", "reference"]
    assert headline(scores)["diversity"] == diversity(train["text"][:100])
    on_test = scores.query("metric == 'mauve' and variant == 'model' and reference == 'test'")
    assert on_test["n"].tolist() == [50, 50, 100]
    assert headline(scores)["mauve"] == on_test["value"].iloc[-1]


def test_sizes_and_oracles_are_never_averaged_together():
    cases = [(0.2, 0, 100, "a"), (0.4, 1, 100, "a"), (0.9, 0, 500, "a"), (0.7, 0, 100, "b")]
    rows = [score_row("mauve", v, "model", Draw((s,), n), oracle) for v, s, n, oracle in cases]
    summary = summarise(score_table(rows))
    assert summary["mean"].tolist() == pytest.approx([0.3, 0.9, 0.7])
    assert summary["sd"][0] == pytest.approx(0.1 * 2**0.5)


def test_a_label_called_na_stays_text(tmp_path):
    table = score_table([score_row("mauve", 0.5, "model", Draw((0, 1), 10), label="NA")])
    table.to_csv(tmp_path / "scores.csv", index=False)
    pd.testing.assert_frame_equal(read_scores(tmp_path / "scores.csv"), table)


def test_the_first_task_which_reads_every_sentence_sets_no_time_left(demo, caplog, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_REPORTS", 0)
    task = Task({"copied": COUNTING["copied"]}, "model", Draw((0,), 1), ["A cat."])
    with caplog.at_level("INFO", "ldlm_core"):
        Scorer(demo, None).score("Scoring", [task] * 2)
    assert caplog.messages[1].startswith("Scoring: 1/2 sentences, after ")

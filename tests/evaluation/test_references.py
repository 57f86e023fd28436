"""Scores of edits, against their sources, references and labels."""

import pytest

from ldlm_core import InputError, load_corpus, score, storage
from ldlm_core.data import yelp_references
from ldlm_core.evaluation.references import bleu

NO_MODELS = {"oracle": "none", "judge": "none"}


def test_copying_the_input_stands_beside_the_edits(demo, tiny):
    sources, texts = (demo.test.query("label == @k")["text"][:20] for k in demo.labels)
    given = {"sources": sources, "references": texts, "labels": ["positive"] * 20}
    scores = score(texts, demo, **given, classifier=tiny["classifier"], **NO_MODELS)
    values = scores.set_index(["variant", "metric"])["value"]
    assert values["model", "reference_bleu"] == pytest.approx(100)
    assert values["copy", "source_bleu"] == pytest.approx(100)
    assert values["model", "source_bleu"] < 50
    assert values["model", "label_accuracy"] > 0.9 > 0.1 > values["copy", "label_accuracy"]


@pytest.mark.parametrize(
    ("sources", "cause"),
    [(["One."] * 9, "10 texts and 9 sources"), ({"One."}, "is a set"), ([None] * 10, "is None")],
)
def test_sources_that_dont_line_up_are_refused(demo, sources, cause):
    with pytest.raises(InputError, match=cause):
        score(demo.test["text"][:10], demo, sources=sources, **NO_MODELS)


def test_latentops_gets_its_published_bleu_and_yelp_leaks_no_test_text(real_data):
    outputs = (storage.data_dir() / "yelp/latentops/latentops.txt").read_text("utf-8").splitlines()
    assert bleu(outputs, [[own] for own in yelp_references()], "yelp") == pytest.approx(
        24.3, abs=0.05
    )
    yelp = load_corpus("yelp")
    assert not yelp.train["text"].isin([*yelp.validation["text"], *yelp.test["text"]]).any()

"""A stored run finds the very corpus that it was trained on."""

import pytest

from ldlm_core import load_corpus
from ldlm_core.data.corpus import HELD_OUT, Corpus
from ldlm_core.evaluation.any_samples import resolve_split
from ldlm_core.study.experiment.corpora import find_training_corpus, with_unseen_text_only
from tests.data.user_files import FRAME


@pytest.mark.parametrize(
    ("table", "as_then"),
    [
        (FRAME.assign(split=["train", "train", "test"] * 60), {"split_column": "none"}),
        (FRAME.rename(columns={"label": "mood"}), {"label_column": "mood"}),
        (FRAME, {"encoding": "cp1252"}),
    ],
    ids=["split", "label", "encoding"],
)
def test_a_file_is_found_as_an_earlier_release_read_it(tmp_path, table, as_then):
    table.to_csv(path := tmp_path / "own.csv", index=False, encoding=as_then.get("encoding"))
    fingerprint = load_corpus(path, **as_then).fingerprint
    assert find_training_corpus({"dataset": str(path)}, fingerprint).fingerprint == fingerprint
    assert find_training_corpus({"dataset": str(path)}, "another") is None


@pytest.mark.parametrize(("hold_out", "split"), [(True, HELD_OUT), (False, "test")])
def test_a_run_is_never_scored_against_text_that_it_trained_on(demo, hold_out, split):
    corpus = Corpus("e2e", *demo.splits.values(), held_out=demo.train[:100])
    assert resolve_split(with_unseen_text_only(corpus, {"hold_out": hold_out}), "auto") == split

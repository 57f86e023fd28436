from collections import Counter

import pytest

from ldlm_core import InputError, load_corpus
from ldlm_core.data.corpus import limit_training, random_subset
from ldlm_core.models.checks import checked_texts
from tests.data.user_files import HEADER, ROWS, TEXTS, as_csv


def test_a_missing_file_is_told_from_a_misspelt_name(save, tmp_path, monkeypatch):
    monkeypatch.chdir(save(as_csv()).parent)
    with pytest.raises(InputError, match=r"no file or folder at .*Did you mean 'reviews.csv'"):
        load_corpus("review.csv")
    with pytest.raises(
        InputError, match=r"not one of auto, e2e, sst, yelp, demo.*Did you mean 'demo'"
    ):
        load_corpus("dmeo")
    with pytest.raises(InputError, match="not one of"):
        load_corpus("")


def test_a_built_in_corpus_does_not_ignore_a_files_settings(demo, caplog):
    with pytest.raises(InputError, match="built in"):
        load_corpus("demo", label_column="none")
    assert load_corpus("demo", split_seed=1).fingerprint == demo.fingerprint
    assert "split_seed has no effect" in caplog.text


def test_a_training_limit_keeps_every_class(save, demo):
    common = [(f"Sentence number {n}.", "common") for n in range(2000)]
    corpus = load_corpus(save(as_csv([HEADER, *common, *ROWS[:60]])))
    counts = Counter(limit_training(corpus, 32).train["label"])
    assert (counts.total(), len(counts), min(counts.values())) == (32, 4, 5)
    with pytest.raises(InputError, match="at least 20"):
        limit_training(corpus, 19)
    assert limit_training(demo, 8).train.equals(random_subset(demo.train, 8))


def test_a_set_of_texts_is_refused_where_order_matters():
    with pytest.raises(InputError, match=r"is a set.*Give a list"):
        checked_texts(set(TEXTS))
    assert checked_texts(set(TEXTS), may_be_blank=True) == sorted(TEXTS)
    assert checked_texts(dict.fromkeys(TEXTS).keys()) == TEXTS

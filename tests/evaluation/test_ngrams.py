import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import InputError, load_corpus
from ldlm_core.evaluation import diversity, memorisation

SENTENCES = st.lists(
    st.lists(st.sampled_from("abcd"), min_size=4, max_size=9).map(" ".join), min_size=1
)


@pytest.mark.parametrize(
    ("name", "expected"), [("sst", (0.6398, 0.0492)), ("e2e", (0.0024, 0.8866))]
)
def test_whole_split_values(real_data, name, expected):
    corpus = load_corpus(name)
    test, train = corpus.test["text"], corpus.train["text"]
    assert (round(diversity(test), 4), round(memorisation(test, train), 4)) == expected


def test_worked_examples():
    assert diversity(["a b a b a b"]) == pytest.approx(2 / 5 * 2 / 4 * 2 / 3)
    assert memorisation(["a b c d e"], ["z a b c d"]) == 0.5
    assert memorisation(["a b c d"], ["a b", "c d"]) == 0  # never across sentences
    assert memorisation(["a b c d"], ["A b c d"]) == 0


@given(SENTENCES)
def test_repeating_every_sentence_halves_each_share(texts):
    assert diversity(texts * 2) == pytest.approx(diversity(texts) / 8)
    assert memorisation(texts, texts) == 1


def test_no_four_gram_is_no_score():
    assert math.isnan(diversity(["Too short"]))
    assert math.isnan(memorisation([], ["a b c d"]))


def test_one_string_is_refused():
    with pytest.raises(InputError, match="list"):
        diversity("a b c d")

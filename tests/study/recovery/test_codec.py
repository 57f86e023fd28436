import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import InputError
from ldlm_core.study.recovery.codec import SentenceCodec, bleu, exact_match, prefix_match, recover
from ldlm_core.study.recovery.search import Search

TEXTS = ["We loved this", "The story", "Critics"]
END = 0


def test_recover_returns_the_texts_in_order(gpt2_folder, caplog):
    with torch.no_grad():  # a caller's habit, which must not stop the search
        table = recover(TEXTS, model=gpt2_folder, layer=1)
    assert table.to_dict("list") == {
        "text": TEXTS,
        "recovered": TEXTS,
        "exact_match": [1, 1, 1],
        "prefix_match": [1, 1, 1],
        "bleu": [100, 100, 100],
    }
    assert "not recovered" not in caplog.text


def test_a_failure_is_reported_as_one(gpt2_folder, caplog):
    table = recover(TEXTS[1:2], model=gpt2_folder, dimension=1, steps=2, max_tokens=10)
    assert table["exact_match"][0] < 1 and table["recovered"][0] != TEXTS[1]
    assert "1 of 1 sentences were not recovered" in caplog.text


def test_an_unknown_word_is_never_recovered(transformer):
    codec, texts = SentenceCodec(transformer, Search(steps=2)), ["We loved zebras"]
    as_the_tokenizer_has_it = [[*transformer.tokenize(texts)[0][:2], 3, transformer.end]]
    assert transformer.detokenize(as_the_tokenizer_has_it) == ["We loved <unk>"]
    assert codec.compare(texts, as_the_tokenizer_has_it)["exact_match"][0] == 0.75
    assert codec.round_trips(texts)["exact_match"][0] < 1


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        ("One string.", {}, "is a str. Give a list"),
        ([], {}, "at least one"),
        (["We", " \n"], {}, r"texts\[1\] is empty"),
        ([None], {}, "not text"),
        (["\ud800"], {}, "not valid Unicode"),
        (["film " * 101], {}, "101 tokens, and the limit is 100"),
        (["film " * 128], {"max_tokens": 500}, "the limit is 127"),
        (TEXTS, {"layer": 3}, "from 0 to 2"),
        (TEXTS, {"layer": -1}, "layer=-1 can't be used"),
        (TEXTS, {"dimension": 0}, "dimension=0 can't be used"),
        (TEXTS, {"dimension": 200}, "use 128 or 256"),
        (TEXTS, {"steps": True}, "not a switch"),
        (TEXTS, {"dimensoin": 8}, "Did you mean 'dimension'"),
    ],
)
def test_bad_input_is_explained(gpt2_folder, texts, settings, message):
    with pytest.raises(InputError, match=message):
        recover(texts, model=gpt2_folder, **settings)


@pytest.mark.parametrize("name", ["bart", "classifier"])
def test_a_model_of_the_wrong_kind_is_refused(tiny, name):
    with pytest.raises(InputError, match="doesn't read left to right"):
        recover(TEXTS, model=tiny[name])


def test_gpt2_writes_what_it_would_never_say(real_models):
    texts = ["Teapots sued.", "é <|endoftext|>"]
    assert recover(texts, model="distilgpt2", max_tokens=12)["recovered"].tolist() == texts


@pytest.mark.parametrize(
    ("recovered", "exact", "prefix"),
    [
        ([1, 2, 3, 4, END], 1.0, 1.0),
        ([1, 9, 3, 4, END], 0.8, 0.2),
        ([2, 3, 4, END], 0.0, 0.0),  # one token lost, and every position is out
        ([1, 2, END], 0.4, 0.4),
        ([1, 2, 3, 4, 5, END], 0.8, 0.8),  # it runs on
        ([], 0.0, 0.0),
    ],
)
def test_matches_on_worked_examples(recovered, exact, prefix):
    assert exact_match([1, 2, 3, 4, END], recovered) == exact
    assert prefix_match([1, 2, 3, 4, END], recovered) == prefix


@given(*[st.lists(st.integers(1, 2), max_size=4)] * 2)
def test_only_the_same_sentence_scores_one(first, second):
    first, second = [*first, END], [*second, END]
    assert 0 <= prefix_match(first, second) <= exact_match(first, second) <= 1
    assert (exact_match(first, second) == 1) == (first == second)


def test_bleu_on_worked_examples():
    assert bleu("a b c d e", "a b c d x") == pytest.approx(
        100 * (4 / 5 * 3 / 4 * 2 / 3 / 2) ** 0.25
    )
    assert bleu("a b c d e", "a b c d") == pytest.approx(100 * math.exp(1 - 5 / 4))
    assert (bleu("Short.", "Short."), bleu("Short.", "")) == (100, 0)

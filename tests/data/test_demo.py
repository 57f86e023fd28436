import pandas as pd
import pytest

from ldlm_core import InputError, load_corpus
from ldlm_core.data import demo_label


def test_every_sentence_is_distinct_and_has_its_label(demo):
    rows = pd.concat(demo.splits.values())
    assert rows["text"].is_unique
    assert rows["text"].map(demo_label).tolist() == rows["label"].tolist()
    assert demo.synthetic
    assert demo.labels == ("negative", "positive")


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("We loved this witty film.", "positive"),
        ("The story was very dull and bland.", "negative"),
        ("We loved this dull film.", None),
        ("We loved this witty film", None),
        ("We loved this witty film. ", None),
        ("", None),
    ],
)
def test_the_check_is_exact(text, label):
    assert demo_label(text) == label


def test_an_unknown_corpus_is_refused():
    with pytest.raises(InputError, match="Did you mean 'sst'"):
        load_corpus("sst2")

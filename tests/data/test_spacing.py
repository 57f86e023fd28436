import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import load_corpus
from ldlm_core.config import Config
from ldlm_core.data.text import find_spaced_marks, join_punctuation, normalise
from ldlm_core.experiment.records import load_training_corpus
from ldlm_core.runtime import storage

ORDINARY = [
    "The soup was cold, and so was the welcome.",
    "It isn't Ann's fault: she's new; we'll see!",
    "A family-friendly pub (near the river) costs £20-25, or 10% more.",
    'He said "no" twice... Why?',
    "Made in L.A. -- and/or abroad.",
]


@pytest.mark.parametrize("spacing", [r"\1", r" \1 ", r" \1", r"\1 "])
@pytest.mark.parametrize("text", ORDINARY)
def test_any_spacing_of_the_marks_comes_back_to_the_ordinary(text, spacing):
    moved = text if spacing == r"\1" else re.sub(r" ?([^\w\s]) ?", spacing, text)
    assert normalise(moved) == text


@pytest.mark.parametrize(
    "text", ["It was -5 at 10:30, or 3.5 of 1,000.", "The films' plots.", "今天的汤很好喝。"]
)
def test_numbers_possessives_and_other_scripts_stay(text):
    assert normalise(text) == text


@given(st.text("ab1 Z.,;:!?'\"`()-£%/", max_size=30))
def test_only_spaces_change(text):
    assert normalise(text).replace(" ", "") == text.replace(" ", "")


def test_each_mark_keeps_the_spacing_that_its_corpus_mostly_gives_it():
    french = ["Quoi ? Non, merci.", "Oui ! Bon, alors.", "Tiens , non."]
    assert find_spaced_marks(french) == (" ?", " !")
    assert join_punctuation("Quoi ? Non , merci .", but=(" ?", " !")) == "Quoi ? Non, merci."
    assert find_spaced_marks(["it is n't bad , is it ?"]) == (" ?", " ,", " n't")


@pytest.mark.parametrize("name", ["sst", "e2e"])
def test_the_published_corpora_keep_their_joined_samples(real_data, name):
    assert load_corpus(name).spaced_marks == ()


def test_e2e_holds_out_whole_meaning_representations(real_data):
    table = pd.read_csv(storage.data_dir() / "e2e/trainset.csv")
    corpus = load_corpus("e2e")
    unseen = load_training_corpus(Config(dataset="e2e", hold_out=True))
    assert 0.08 < len(corpus.held_out) / len(corpus.train) < 0.12
    assert not set(unseen.train["text"]) & set(unseen.held_out["text"])
    alone = ~corpus.train["text"].duplicated(keep=False)  # a few sentences serve two meanings
    held, kept = (
        set(table["mr"][alone & corpus.train["text"].isin(s["text"])])
        for s in (corpus.held_out, unseen.train)
    )
    assert len(held) > 400 and not held & kept

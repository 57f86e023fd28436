import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import load_corpus
from ldlm_core.data.text import english_fraction, is_english, normalise
from ldlm_core.models.text import clean_text, find_spaced_marks, join_punctuation, label_name


@given(st.integers(-(10**9), 10**9))
def test_a_whole_number_has_one_name(number):
    assert {label_name(n) for n in (number, float(number), f" {number}.00")} == {str(number)}


@given(st.text(st.characters(codec=None)))
def test_clean_text_is_one_encodable_line_and_stays_so(text):
    cleaned = clean_text(text)
    assert len(cleaned.encode().splitlines()) <= 1
    assert clean_text(cleaned) == cleaned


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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A dark, deeply emotional portrait of a family.", True),
        ("Very bad.", True),
        ("Ein dunkles, tief emotionales Porträt einer Familie.", False),
        ("Un film très drôle.", False),
        ("Este un film foarte bun și emoționant.", False),
        ("Una película muy aburrida.", False),
        ("这部电影很好看。", False),
        ("...", False),
        ("", False),
    ],
)
def test_the_language_of_short_sentences_is_recognised(text, expected):
    assert is_english(text) == expected


def test_real_text_is_english(real_data):
    assert english_fraction(load_corpus("sst").validation["text"]) > 0.995

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ldlm_core.models import WordDiffusionLM
from ldlm_core.models.vocabulary import Vocabulary, find_phrase, folded, split_words
from ldlm_core.models.words.style import Style

TOKENISED = [
    "terrible food , and it was n't cheap !",
    "it 's _num_ stars ...",
    "i was well - fed .",
]
ORDINARY = ["The pub wasn't cheap.", "It's a kid-friendly pub near the US, for us!"]
SPELLINGS = [
    "terrible food , and it was n't cheap !",
    "Terrible food, and it wasn't cheap!",
    "TERRIBLE FOOD,AND IT WASN’T CHEAP!",
    "Terrible Food , and it was n’t cheap!",
]


def vocabulary(sentences):
    return Vocabulary.of([f"{text} {end}" for text in sentences for end in "xyz"], 100)


@pytest.fixture(scope="module")
def untrained(tiny):
    texts = [f"{text} {end}" for text in TOKENISED for end in ("x", "y", "z", *["_num_ " * 9] * 5)]
    return WordDiffusionLM.from_encoder(tiny["judge"], texts, dim=64, layers=1, vector_size=8)


@pytest.mark.parametrize("text", SPELLINGS)
def test_text_is_read_as_a_tokenised_corpus_spells_it(text):
    assert vocabulary(TOKENISED).read(text) == split_words(TOKENISED[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The PUB was n’t cheap .", ORDINARY[0]),
        ("it 's a kid - friendly pub near the US , for us !", ORDINARY[1]),
    ],
)
def test_text_is_read_as_an_ordinary_corpus_spells_it(text, expected):
    assert vocabulary(ORDINARY).read(text) == split_words(expected)


@pytest.mark.parametrize("corpus", [TOKENISED, ORDINARY])
def test_a_corpus_reads_its_own_text_as_it_was_trained_on(corpus):
    assert list(map(vocabulary(corpus).read, corpus)) == list(map(split_words, corpus))


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"aI.,!-'’ ($好é", "n't", "'s", " was", "İ", "👨‍👩‍👧"]), min_size=1)
)
def test_what_is_read_comes_back_letter_for_letter(pieces):
    text = " ".join("".join(pieces).split())
    for known in map(vocabulary, (TOKENISED, ORDINARY)):
        words = known.read(text)
        assert Style.of(words, opens=True).join(words) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Great food!", "Terrible food, I wasn't fed. No!"),
        ("Great food’s !", "Terrible food’s, I wasn’t fed. No !"),
        ("GREAT FOOD!", "TERRIBLE FOOD, I WASN'T FED. NO!"),
        ("great food!", "terrible food, i wasn't fed. no!"),
        ("great food !", "terrible food , i was n't fed . no !"),
    ],
)
def test_new_words_follow_the_users_style(text, expected):
    _, *kept, last = words = vocabulary(TOKENISED).read(text)
    edit = [" terrible", *kept, *split_words(", i was n't fed . no"), last]
    assert Style.of(words, opens=True).join(edit) == expected


@pytest.mark.parametrize("phrase", ["wasn't cheap", "Was n’t CHEAP"])
def test_a_phrase_is_found_in_any_spelling(phrase):
    assert set(find_phrase(split_words("it was n't cheap"), phrase)) == {1, 2, 3}
    assert set(find_phrase(split_words("It wasn’t cheap"), phrase)) == {1, 2}


def test_every_spelling_gets_the_same_edit_and_no_placeholder(untrained):
    calls = [
        lambda text: untrained.rewrite(text, 4, keep=["wasn't"], candidates=2),
        lambda text: untrained.infill(f"___ {text} ___", 4, candidates=2),
        lambda text: untrained.generate(4, prompt=text, candidates=2),
        lambda text: untrained.generate(4, keywords=[text], candidates=2),
        lambda text: untrained.generate(4, guides=untrained.guide_like(text), prompt="i"),
    ]
    assert "_num_" in " ".join(untrained.generate(4))
    for call in calls:
        written = {folded("|".join(call(text))).replace(" ", "") for text in SPELLINGS}
        assert len(written) == 1 and "_num_" not in written.pop()
    assert all("WASN’T" in text and text.isupper() for text in calls[0](SPELLINGS[2]))


def test_a_failed_edit_is_reported(words_run, sentence_run, finished_run, demo, caplog):
    texts, labels = demo.test["text"][:10].tolist(), demo.test["label"][:10].tolist()
    is_positive = [label == "positive" for label in labels]
    assert words_run.obeys(texts, label="positive") == is_positive
    assert words_run.obeys(texts, label=labels) == [True] * 10
    assert words_run.obeys(texts) == finished_run.obeys(texts, label="positive") == [None] * 10
    for run in (words_run, sentence_run):
        probe = run.fit_guide(demo.train["text"][:200], demo.train["label"][:200])
        assert run.obeys(texts, guides=probe.toward("positive")) == is_positive
    words_run.rewrite(texts, label="positive", strength=0)
    assert f"{is_positive.count(False)} of 10 edits fail their label" in caplog.text

"""Test the lexical constraints on made-up scores, and their token lists on real tokenizers."""

import re
from dataclasses import replace

import pytest
import tiny_models
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from ldlm_core.models.constraints import (
    KeepTemplates,
    RequireWords,
    Template,
    ends_in_word,
    full_stops,
    word_endings,
)
from ldlm_core.models.decoding import Bounds, Strategy, write_tokens
from ldlm_core.models.infilling import spaced_as_given
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.text import join_punctuation

END, VOCABULARY = 0, 6
TEMPLATE = Template(pieces=[[1, 2], [3, 4], [END]], gaps=[4, 1], slack=1)


def test_a_worked_example():
    assert TEMPLATE.tokens(9) == (
        [1, 2, 9, 9, 9, 9, 3, 4, 9, END],
        [True, True, False, False, False, False, True, True, False, True],
    )
    expected = {
        (): (1, "must"),
        (1,): (2, "must"),
        (1, 2, 5): (3, "can't"),
        (1, 2, 5, 5): (3, "may"),
        (1, 2, 5, 5, 3): (4, "must"),
        (1, 2, 5, 5, 5, 5, 5): (3, "must"),
        (1, 2, 5, 5, 3, 4): (END, "can't"),
        (1, 2, 5, 5, 3, 4, 5): (END, "may"),
    }
    assert {written: TEMPLATE.next_token(written) for written in expected} == expected


words = st.lists(st.integers(1, VOCABULARY - 1), min_size=1, max_size=3)


@given(
    st.lists(words, min_size=2, max_size=4),
    st.integers(1, 4),
    st.integers(0, 2),
    st.integers(0, 99),
)
def test_any_decoder_writes_the_pieces_in_order(pieces, gap, slack, seed):
    pieces[-1].append(END)
    template = Template(pieces, [gap] * (len(pieces) - 1), slack)
    keep, random, ids = KeepTemplates([template], END), torch.Generator().manual_seed(seed), [9]
    while ids[-1] != END:
        scores = torch.randn(1, VOCABULARY, generator=random)
        keep(torch.tensor([ids]), scores, [0])
        ids.append(int(scores.argmax()))
    between = f".{{1,{gap + slack}}}"
    pattern = between.join("".join(map(str, piece)) for piece in pieces)
    assert re.fullmatch(pattern, "".join(map(str, ids[1:])))


def test_only_a_spaced_gap_must_start_a_new_word():
    likes_five = torch.arange(VOCABULARY, dtype=torch.float32)[None]
    for spaced, expected in ([0], 4), ([1], 5):
        keep = KeepTemplates([replace(TEMPLATE, spaced=spaced)], END, endings=[5])
        keep(torch.tensor([[9, 1, 2]]), scores := likes_five.clone(), [0])
        assert scores.argmax() == expected


@pytest.mark.parametrize(
    ("last_piece", "expected"),
    [([END], [1, 4, 2, 5, END]), ([5, END], [1, 5, 2, 4, 5, END])],
    ids=["ends with a gap", "ends with its own full stop"],
)
def test_a_templates_words_come_before_the_final_full_stop(last_piece, expected):
    template, ids = Template([[1], [2], last_piece], [1, 1], slack=0), [9]
    keep = KeepTemplates([template], END, stops=[5])
    while ids[-1] != END:
        keep(torch.tensor([ids]), scores := torch.arange(6.0)[None], [0])
        ids.append(int(scores.argmax()))
    assert ids[1:] == expected


class FixedLogits:
    """Stands in for a model that prefers EOS, then token 5, and never writes those from 6 up."""

    def __call__(self, ids):
        return torch.tensor([9.0, 0, 0, 0, 0, 8, -30, -30, -30, -30]).repeat(len(ids), 1)

    def follow(self, parents):
        pass


def written_with(keywords, prefix=(END,), search=None, **options):
    """Return two sentences, as strings with a digit for each token."""
    keep = RequireWords(keywords, END, 12, prefix_length=len(prefix), **options)
    strategy, bounds = Strategy(min_length=0, **search or {}), Bounds(END, 12, keep=keep)
    sentences = write_tokens(FixedLogits(), torch.tensor([prefix] * 2), strategy, bounds, [1, 2])
    return ["".join(map(str, ids)) for ids in sentences]


@given(
    st.lists(st.lists(st.sampled_from([1, 2, 6, 7]), min_size=1, max_size=3), max_size=3),
    st.sampled_from([{}, {"beams": 3}, {"top_p": 1.0}]),
)
def test_keywords_are_written_before_any_full_stop_however_unlikely(keywords, search):
    for text in written_with(keywords, search=search, stops=[5]):
        assert all("".join(map(str, word)) in text.partition("5")[0] for word in keywords)


def test_the_start_of_a_longer_word_in_the_prompt_is_not_the_keyword():
    assert "6" in written_with([[6]], prefix=(END, 6, 7), endings=[7])[0]
    assert "6" not in written_with([[6]], prefix=(END, 6, 1), endings=[7])[0]


def test_a_keyword_does_not_extend_the_prompts_last_word():
    text = written_with([[6, 7]], prefix=(END, 6), endings=[5, 7], ends_in_word=True)[0]
    assert text[0] not in "57" and "67" in text


@pytest.mark.parametrize("text", ["Mario", "José", "Jose\u0301", "5", "", "£", "Well,", "今天"])
def test_only_a_spaced_word_can_be_extended(text):
    assert ends_in_word(text) == (text in ("Mario", "José", "Jose\u0301", "5"))


def test_part_of_a_letter_or_an_accent_extends_a_word():
    tokenizer = tiny_models.byte_tokenizer()
    tokenizer.add_tokens(["\u0301"])
    firsts = [tokenizer(text).input_ids[0] for text in ("ü", "\u0301", "s", "<s>", " a", ",")]
    assert word_endings(tokenizer, firsts) == [0, 1, 2, 3]


@pytest.mark.parametrize("encoder", ["bart_base", "t5_small"])
def test_the_word_endings_and_full_stops_of_real_tokenizers(real_models, encoder):
    tokenizer = AutoTokenizer.from_pretrained(find_model("encoder", encoder).folder)
    endings, stops = (
        set(tokenizer.convert_ids_to_tokens(find(tokenizer, range(len(tokenizer)))))
        for find in (word_endings, full_stops)
    )
    assert {"s", "ing", "2"} <= endings
    assert not {",", ".", "Ġfilm", "▁film", "▁"} & endings
    assert {".", "?", '."'} <= stops and not {",", "s", "</s>"} & stops


@pytest.mark.parametrize(
    ("template", "decoded", "expected"),
    [
        ("It is n't ___ , sadly .", "It isn't good, sadly.", "It is n't good , sadly ."),
        ("___ .", "It is fine. Really.", "It is fine. Really ."),
        ("We ___ film ___", "We saw a film.", "We saw a film."),
    ],
)
def test_a_templates_own_words_keep_their_spacing(template, decoded, expected):
    assert spaced_as_given(template, decoded) == expected


def test_joining_punctuation_spares_quotes_and_numbers():
    text = "She called it 'marvellous' and paid .75 a cup"
    assert join_punctuation(f"{text} , did n't she ?") == f"{text}, didn't she?"

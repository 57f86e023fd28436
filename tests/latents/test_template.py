import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core.generation.constraints import KeepTemplates, Template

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


@pytest.mark.parametrize("encoder", ["bart_base", "t5_small"])
def test_word_endings_are_those_without_a_space(real_models, autoencoder_of, encoder):
    autoencoder = autoencoder_of(encoder)
    endings = set(autoencoder.tokenizer.convert_ids_to_tokens(autoencoder.word_endings))
    assert {"s", "ing", "2"} <= endings
    assert not {",", ".", "Ġfilm", "▁film", "▁"} & endings

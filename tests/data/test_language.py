import pytest

from ldlm_core import load_corpus
from ldlm_core.data.language import english_share, is_english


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
def test_short_sentences(text, expected):
    assert is_english(text) == expected


def test_real_text_is_english(real_data):
    assert english_share(load_corpus("sst").validation["text"]) > 0.995

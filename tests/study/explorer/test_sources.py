import math
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import InputError
from ldlm_core.evaluation import memorisation
from ldlm_core.study.explorer.sources import TrainingIndex, find_sources

TRAINING = ["The cat sat on the mat.", "It isn't a bad film.", "Dogs bark"]


@pytest.fixture(scope="module")
def index():
    return TrainingIndex(TRAINING)


def memorised(index, text):
    return [text[start:end] for start, end in index.compare([text])["memorised_spans"][text]]


def test_every_committed_record_is_found_from_any_folder_and_read(tmp_path, monkeypatch):
    records = sorted((Path(__file__).parents[3] / "book/results/runs").iterdir())
    monkeypatch.chdir(tmp_path)
    sources = find_sources()
    assert [source.folder for source in sources] == records
    assert all(len(source.samples) and source.summary for source in sources)


def test_a_given_run_comes_first_and_once(local_run, finished_run, results):
    scoring = finished_run.scoring_path.name
    unscored = shutil.copytree(local_run, local_run.with_name("unscored"))
    shutil.rmtree(unscored / scoring)
    found = [(s.name, s.has_samples, bool(s.open_run)) for s in find_sources(local_run, results)]
    assert found == [
        (f"{local_run.name}/{scoring}", True, True),
        ("unscored", False, True),
        ("a", True, False),
        ("b", True, False),
    ]


@pytest.mark.parametrize(("name", "words"), [("run", "not a run folder"), ("results", "holds no")])
def test_a_wrong_folder_is_refused(tmp_path, name, words):
    with pytest.raises(InputError, match=words):
        find_sources(**{name: tmp_path})


def test_memorised_four_grams_are_the_metrics(index):
    text = "A cat sat on the rug. It isn't a dog."
    assert memorised(index, text) == ["cat sat on the", "It isn't a"]
    assert index.compare([text])["memorisation"][text] == memorisation([text], TRAINING) == 2 / 10
    assert memorised(index, "the cat sat on") == []  # case counts


@given(st.lists(st.sampled_from(["cat", "sat", "on", "the", "mat.", " ", "\n", "é"]), max_size=9))
def test_a_memorised_span_covers_text_that_is_in_training(index, words):
    assert all(piece in TRAINING[0] for piece in memorised(index, " ".join(words)))


def test_the_nearest_sentence_has_the_textbook_cosine(index):
    unrelated = ["", *(f"Zebra {i}" for i in range(200))]  # more than one batch
    table = index.compare([*unrelated, "dogs BARK", "The mat sat", "Dogs howl"])
    assert table.loc[unrelated, ["nearest", "similarity"]].isna().all(axis=None)
    assert table["nearest"].tolist()[-3:] == ["Dogs bark", TRAINING[0], "Dogs bark"]
    assert table["similarity"]["dogs BARK"] == 1
    # One term in common, of three each; two of the text's terms are in no training sentence.
    seen, unseen = 1 + math.log(4 / 2), 1 + math.log(4 / 1)
    cosine = seen**2 / (math.sqrt(3) * seen * math.hypot(seen, unseen, unseen))
    assert table["similarity"]["Dogs howl"] == pytest.approx(cosine, abs=1e-3)

import pytest

from ldlm_core import InputError
from ldlm_core.study.experiment.pipeline import Experiment
from ldlm_core.study.request import Request


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"template": "No gap."}, "has no gap"),
        ({"template": "The ___ is ___.", "length": 5}, "7 or more"),
        ({"strength": 2}, "from 0 to 1"),
        ({"level": "high"}, "level='high'"),
        ({"label": "postive"}, "Did you mean 'positive'"),
        ({"rewrite": "film " * 30}, "rewrite takes 32 tokens"),
        ({"toward": "positive"}, "preset='words' or 'quick'"),
        ({"prompt": "The ___"}, "Use infill"),
        ({"interpolate_from": "The film."}, "both"),
    ],
)
def test_a_bad_request_is_refused_before_training(config, asked, message):
    with pytest.raises(InputError, match=message):
        Request.checked(asked, Experiment(config))


def test_each_request_gets_its_sentences(finished_run):
    assert Request().answers(finished_run).empty
    written = Request(label="positive", length=6).answers(finished_run)["Text"].tolist()
    assert written == finished_run.generate(5, label="positive", length=6)
    between = Request(interpolate_from="The film.", interpolate_to="The story.", sentences=3)
    assert between.answers(finished_run)["Request"].tolist() == ["Interpolated"] * 3


def test_a_sentence_model_shows_guides_unasked(sentence_run):
    kinds = Request().answers(sentence_run)["Request"].unique().tolist()
    assert kinds == ["Toward negative", "Toward positive"]
    asked = Request(toward="because", keywords="music").answers(sentence_run)["Text"]
    assert asked.str.contains("music").all() and asked.str.contains("because").any()
    with pytest.raises(InputError, match="is in 0 of the training"):
        Request.checked({"toward": "zebra"}, Experiment(sentence_run.config))

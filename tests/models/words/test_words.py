import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import Experiment, InputError, run_experiment
from ldlm_core.data import demo_label
from ldlm_core.data.text import normalise
from ldlm_core.models.text import collapse_spaces
from ldlm_core.models.vocabulary import join_words, split_words
from ldlm_core.models.words.diffusion import FREE, Sentences, sample_words

OPPOSITE = {"negative": "positive", "positive": "negative"}


def labels_of(texts):
    return [demo_label(normalise(text)) for text in texts]


@given(st.text(max_size=40).map(collapse_spaces))
def test_words_join_back_letter_for_letter(text):
    assert join_words(split_words(text)) == text


def test_punctuation_and_each_character_of_an_unspaced_script_are_words():
    assert split_words("It's £5, 好吃") == [" It's", " £", "5", ",", " 好", "吃"]


@pytest.mark.parametrize("forgetting", [0, 0.4])
def test_the_sampler_draws_from_a_known_distribution(forgetting):
    """With the exact posterior for a denoiser, the words must come out at their probabilities."""
    probabilities, n = torch.tensor([0.6, 0.3, 0.1]), 6000
    ids, random = torch.full((n, 1), FREE), torch.Generator().manual_seed(0)
    sentences = Sentences.on(torch.device("cpu"), ids, ids == FREE, torch.zeros(n))

    def draw(logits, uniform):
        return torch.searchsorted(logits.softmax(1).cumsum(1), uniform[:, None])[:, 0].clamp(max=2)

    *_, (_, words) = sample_words(
        lambda _, evidence: probabilities.log().repeat(len(evidence), 1),
        sentences,
        torch.eye(3) * math.sqrt(3),
        torch.zeros(1, 3),
        np.geomspace(0.02, 30, 24).tolist(),
        lambda: torch.randn(n, 7, generator=random),
        forgetting,
        draw,
    )
    torch.testing.assert_close(words.bincount() / n, probabilities, atol=0.02, rtol=0)


def test_it_learns_the_grammar_and_obeys_a_label(words_run):
    assert labels_of(words_run.generate(30, label="positive")).count("positive") >= 20


def test_a_sentence_does_not_depend_on_its_batch(words_run):
    assert words_run.generate(7, seed=2)[:3] == words_run.generate(3, seed=2)


def test_every_control_combines(words_run, demo):
    mood = words_run.fit_guide(demo.train["text"][:300], demo.train["label"][:300])
    asked = {"prompt": "The", "keywords": ["Zürich"], "guides": [mood.toward("negative")]}
    for text in words_run.generate(5, length=9, **asked):
        assert len(split_words(text)) == 9 and text.startswith("The ") and " Zürich" in text
    for text in words_run.infill("Łódź was ___ and ___!", 3, length=8):
        assert text.startswith("Łódź was ") and " and " in text and text.endswith("!")
        assert len(split_words(text)) == 8


def test_a_rewrite_flips_the_label_and_keeps_the_other_words(words_run, demo, classifier):
    sources, wanted = demo.test["text"][:20].tolist(), demo.test["label"][:20].map(OPPOSITE)
    texts = words_run.rewrite(sources, label=wanted.tolist())
    assert classifier.agreement(texts, wanted.tolist()) >= 0.8
    pairs = (map(split_words, pair) for pair in zip(sources, texts, strict=True))
    assert np.mean([np.isin(before, after).mean() for before, after in pairs]) >= 0.6
    assert words_run.rewrite(sources, label=wanted.tolist(), strength=0) == sources


def test_kept_words_come_back_though_training_never_saw_them(words_run, demo):
    source = f"Café Łódź: {demo.test['text'][0]}"
    texts = words_run.rewrite(source, 5, keep=["café łódź"], strength=1)
    assert all("Café Łódź" in text and text != source for text in texts)
    with pytest.raises(InputError, match="in none of the texts"):
        words_run.rewrite(source, keep=["Cafe Lodz"])


def test_a_tag_guide_sets_each_words_tag(words_run, demo):
    def tags_of(text):
        return ["LONG" if len(word) > 5 else "SHORT" for word in split_words(text)]

    texts = demo.train["text"][:300]
    tagger = words_run.fit_tag_guide(map(split_words, texts), map(tags_of, texts))
    wanted = tags_of(demo.test["text"][0])
    assert all(tags_of(t) == wanted for t in words_run.generate(4, guides=[tagger.toward(wanted)]))
    with pytest.raises(InputError, match="one tag for each word"):
        words_run.generate(guides=[tagger.toward(wanted)], length=len(wanted) + 1)
    with pytest.raises(InputError, match="Did you mean"):
        tagger.toward(["LONGG"])


def test_other_spaces_say_which_preset_keeps_words(finished_run):
    with pytest.raises(InputError, match="preset='words'"):
        finished_run.rewrite("The film was", keep=["film"])


def test_encoding_trajectories_and_interpolation_work_too(words_run, demo):
    first, last = demo.test["text"][:2]
    assert words_run.decode(words_run.encode([first])) == [first]
    assert words_run.trajectory(seed=3)[-1] == words_run.generate(seed=3)[0]
    assert words_run.interpolate(first, last, 3)[::2] == [first, last]


def test_a_pretrained_denoiser_takes_the_same_path(words_config):
    run = run_experiment(words_config.replace(denoiser="pretrained", steps=30))
    losses = run.history["validation_loss"].dropna()
    assert losses.iloc[-1] < losses.iloc[0]
    assert "Zürich" in run.rewrite("Zürich was awful.", label="positive", keep="Zürich")[0]


def test_a_resumed_run_ends_as_an_unbroken_one(words_config, tmp_path, monkeypatch):
    config = words_config.replace(steps=20, checkpoint_seconds=0)

    def interrupt(history, _):
        if history[-1]["step"] >= 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Experiment(config).train(interrupt)
    resumed = Experiment(config).train()
    monkeypatch.setenv("LDLM_RUNS_DIR", str(tmp_path / "unbroken"))
    assert resumed["loss"].equals(Experiment(config).train()["loss"])

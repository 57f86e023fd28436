"""Guidance, levels, lengths, infilling, rewriting and interpolation, on one small trained model."""

import numpy as np
import pytest
import torch

from ldlm_core import InputError, load_run
from ldlm_core.evaluation.control import keeps_words
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.examples import Examples

TEMPLATE = "The ___ is ___."


@pytest.fixture(scope="module")
def run(tuned_run):
    return load_run(tuned_run.path, device="cpu")


def positive_share(run, classifier, **options):
    return classifier.probabilities(run.generate(60, **options))[:, 1].mean()


def test_guidance_strengthens_a_label_and_at_0_drops_it(run, classifier):
    assert run.generate(5, label="positive", guidance=0) == run.generate(5)
    none, plain, guided = (
        positive_share(run, classifier, label="positive", guidance=w) for w in (0, 1, 3)
    )
    assert none < plain < guided


def test_levels_run_from_one_label_to_the_other(run, classifier):
    assert run.generate(5, level=0) == run.generate(5, label="negative")
    assert run.generate(5, level=1.0) == run.generate(5, label="positive")
    low, middle, high = (positive_share(run, classifier, level=v) for v in (0.1, 0.5, 0.9))
    assert low < middle < high


def test_the_latent_has_the_exact_length(run, monkeypatch):
    monkeypatch.setattr(
        Autoencoder, "decode", lambda _, x, mask, *rest, **more: map(str, mask.sum(1).tolist())
    )
    assert run.generate(3, length=7) == ["7"] * 3
    assert run.infill(TEMPLATE, 3, length=11) == ["11"] * 3


@pytest.mark.parametrize("decoding", ["greedy", "beam", "nucleus", "sample"])
@pytest.mark.parametrize("template", [TEMPLATE, "___ is ___ ___ and", "___", "is is is ___ is"])
def test_infilling_keeps_the_given_words_and_fills_the_gaps(run, template, decoding):
    for text in run.infill(template, 4, decoding=decoding):
        assert keeps_words(template, text), text
        assert len(text) > len(template.replace("___", ""))


def test_infilling_holds_the_given_tokens_latents(run, monkeypatch):
    seen = []
    monkeypatch.setattr(
        Autoencoder, "decode", lambda _, x, *rest, **more: seen.append(x) or ["a"] * len(x)
    )
    run.infill("The ___", 2, length=8)
    ((first, second),) = seen
    assert torch.isclose(first, second, atol=1e-5).all(1).tolist() == [True] * 2 + [False] * 5 + [
        True
    ]


def test_rewriting_keeps_less_as_the_strength_grows(run, demo):
    text = demo.test["text"][0]

    def kept(strength):
        words = [set(new.split()) for new in run.rewrite(text, 20, strength=strength)]
        return np.mean([len(own & set(text.split())) / len(set(text.split())) for own in words])

    assert run.rewrite(text, strength=0) == [text]
    assert kept(0.1) > kept(0.5) > kept(1)


def test_rewriting_moves_toward_another_label(run, classifier, demo):
    text = demo.test["text"][0]
    positive, negative = (
        classifier.probabilities(run.rewrite(text, 20, strength=0.7, label=label))[:, 1].mean()
        for label in ("positive", "negative")
    )
    assert positive > negative + 0.3


def test_an_interpolation_starts_and_ends_at_its_sentences(run, demo):
    start, end = min(demo.test["text"], key=len), max(demo.test["text"][:9], key=len)
    texts = run.interpolate(start, end, 5)
    assert (len(texts), texts[0], texts[-1]) == (5, start, end)
    assert texts[2] not in (start, end)


def test_a_trajectory_ends_at_the_seeds_first_sentence(run):
    steps = run.trajectory(label="positive", seed=4, sampling_steps=6)
    assert (len(steps), steps[-1]) == (6, *run.generate(label="positive", seed=4, sampling_steps=6))
    seen = []
    run.generate(label="positive", seed=4, sampling_steps=6, callback=seen.append)
    assert steps == [run.decode(step.estimates, seed=4)[0] for step in seen]
    assert len(set(steps)) > 1


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda run: run.infill("No gap here."), "has no gap"),
        (lambda run: run.infill("film " * 30 + "___"), "limit is 20"),
        (lambda run: run.infill(TEMPLATE, length=4), "7 or more"),
        (lambda run: run.rewrite("film " * 30), "takes 32 tokens"),
        (lambda run: run.rewrite("The Łódź film."), "tokenizer turns 'The Łódź film.' into"),
        (lambda run: run.rewrite(" "), "one sentence"),
        (lambda run: run.rewrite("The film.", strength=1.5), "from 0 to 1"),
        (lambda run: run.rewrite("The film.", strength=float("nan")), "from 0 to 1"),
        (lambda run: run.interpolate("The film.", "The plot.", 1), "2 or more"),
        (lambda run: run.generate(level=-0.1), "from 0 to 1"),
        (lambda run: run.generate(level=0.5, label="positive"), "only one"),
        (lambda run: run.generate(label=0.7), "use level"),
        (lambda run: run.generate(length=21), "limit of 20"),
        (lambda run: run.generate(callback=3), "Give a function"),
        (lambda run: run.encode("One string."), "Give a list"),
        (lambda run: run.encode(["The film.", "film " * 30]), r"texts.1. takes 32 tokens"),
        (lambda run: run.decode(torch.zeros(5, 48)), r"has the shape .48."),
        (lambda run: run.decode([torch.zeros(21, 48)]), "1 to 20, 48"),
        (lambda run: run.decode([torch.zeros(5, 48) / 0]), "not finite"),
        (lambda run: run.decode(["Text."]), "can't be read as numbers"),
        (lambda run: run.generate(guidance=-1), "guidance=-1"),
        (lambda run: run.generate(10**8), "limit of 1,000,000"),
        (lambda run: run.infill(TEMPLATE, 10**10), "limit of 1,000,000"),
        (lambda run: run.rewrite("The film.", 10**10), "limit of 1,000,000"),
        (lambda run: run.interpolate("The film.", "The plot.", 10**10), "limit of 1,000,000"),
    ],
)
def test_bad_requests_name_the_cause(run, ask, message):
    with pytest.raises(InputError, match=message):
        ask(run)


def test_a_misspelt_option_is_refused(run):
    with pytest.raises(TypeError, match="Did you mean 'guidance'"):
        run.generate(guidence=2)


def test_a_callback_sees_every_step_of_every_sentence(run):
    seen, small = [], load_run(run.path, device="cpu")
    small.config = run.config.replace(batch_tokens=40)  # so that there are several batches
    texts = small.generate(7, sampling_steps=4, callback=seen.append)
    assert texts == run.generate(7, sampling_steps=4)
    assert [step.t for step in seen] == [999, 749, 499, 249] * (len(seen) // 4) and len(seen) > 4
    last = {row: x for step in seen[3::4] for row, x in zip(step.rows, step.estimates, strict=True)}
    assert run.decode([last[row] for row in range(7)]) == texts
    assert torch.cat([z for step in seen[::4] for z in step.noisy]).std() == pytest.approx(
        1, abs=0.05
    )


def test_encoding_gives_normalised_latents_that_decode_to_their_sentences(run, demo, autoencoder):
    texts = demo.train["text"].tolist()
    latents = run.encode(texts)
    assert [list(x.shape) for x in latents] == [
        [len(ids), 48] for ids in autoencoder.tokenize(texts)
    ]
    fitted_to = torch.cat(run.encode(Examples(texts).subset(1000).texts))
    assert fitted_to.mean(0).abs().max() < 1e-3
    assert fitted_to.std() == pytest.approx(1, abs=1e-3)
    assert run.decode(latents[:8], decoding="greedy") == texts[:8]
    assert run.decode(latents[0][None].double().numpy(), decoding="beam") == texts[:1]

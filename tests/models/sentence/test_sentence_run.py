"""A run on sentence vectors, as its user meets it."""

import shutil

import numpy as np
import pytest
import torch

from ldlm_core import Config, InputError, load_run, run_experiment
from ldlm_core.data import demo_label
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.models.loop import TrainingLoop
from ldlm_core.study.experiment.controls import model_scores
from ldlm_core.study.experiment.pipeline import Experiment


@pytest.fixture(scope="module")
def run(sentence_run):
    return load_run(sentence_run.path, device="cpu")


@pytest.fixture(scope="module")
def brief(sentence_run):
    return sentence_run.config.replace(
        train_limit=128, steps=6, writer_steps=30, gaussian_floor=False
    )


@pytest.fixture
def tone(run, demo):
    return run.fit_guide(demo.validation["text"], demo.validation["label"].str.upper())


def positive(classifier, texts):
    return classifier.agreement(texts, ["positive"] * len(texts))


def test_it_writes_its_stored_samples_again_whatever_the_batch(run):
    stored = run.samples.query("variant == 'model' and label.isna()")["text"].tolist()
    assert run.generate(10) == stored and run.generate(3) == stored[:3]
    assert np.mean([demo_label(text) is not None for text in run.generate(40)]) > 0.5


def test_the_denoiser_is_scored_beside_its_gaussian(run, demo):
    assert len(run.scores.query("metric == 'denoiser_loss'")) == 2
    # The run's own ten sentences are too few to show the difference.
    rows = model_scores(run.model, run.config.replace(samples=200), Scorer(demo, None))
    losses = {row["variant"]: row["value"] for row in rows}
    assert losses["model"] < losses["fitted_gaussian"]
    assert set(run.samples["variant"]) == {"model", "fitted_gaussian"}


def test_guides_steer_and_combine(run, tone, demo, classifier):
    assert tone.labels == ("negative", "positive") and tone.accuracy > 0.95
    assert positive(classifier, run.generate(30, guides=[tone.toward("Positive")])) > 0.75
    assert positive(classifier, run.generate(30, guides=[tone.away_from("positive")])) < 0.25
    assert run.generate(5, guides=[tone.toward("positive", weight=0)]) == run.generate(5)
    texts = demo.validation["text"]
    reason = run.fit_guide(texts, texts.str.contains("because"))
    both = run.generate(30, guides=[tone.toward("negative"), reason.toward("true")])
    alone = run.generate(30, guides=[tone.toward("negative")])
    assert positive(classifier, both) < 0.3
    assert sum("because" in text for text in both) > sum("because" in text for text in alone) + 3


def test_a_draft_is_replaced_only_if_its_own_text_leaves_a_guide_in_doubt(run, tone):
    guide = tone.toward("positive", weight=0.01)  # too weak to steer a vector
    first, best = (run.generate(16, guides=[guide], candidates=k) for k in (1, None))
    was_sure = guide.log_probability(run.model.uncached_vectors(first)).exp() >= 0.9
    assert 0 < was_sure.sum() < 16 and all(run.obeys(best, guides=[guide]))
    assert all(a == b for a, b, is_kept in zip(first, best, was_sure, strict=True) if is_kept)
    assert run.generate(3, guides=[guide]) == best[:3]
    with pytest.raises(InputError, match="it needs guides"):
        run.generate(candidates=4)


def test_an_example_or_any_function_guides(run, demo):
    def vectors(*guides):
        steps = []
        run.generate(20, guides=guides, callback=steps.append)
        return torch.cat(steps[-1].estimates)

    (target,) = run.encode([example := demo.test["text"][0]])
    near, anywhere = vectors(run.guide_like(example, weight=8)), vectors()
    assert (near - target).norm() < (anywhere - target).norm() / 2
    assert (vectors(lambda x: 3 * x[:, 1])[:, 1] > anywhere[:, 1]).all()


def test_a_list_is_rewritten_toward_a_class(run, tone, demo, classifier):
    texts = demo.test.query("label == 'negative'")["text"][:15]
    flipped = run.rewrite(texts, 2, strength=0.8, guides=[tone.toward("positive")])
    assert len(flipped) == 30 and positive(classifier, flipped) > 0.8
    assert positive(classifier, run.rewrite(texts, strength=0)) < 0.2


def test_its_other_ways_of_writing(run, demo):
    start, end = demo.test["text"][:2]
    assert run.interpolate(start, end, 3)[::2] == run.rewrite([start, end], strength=0)
    assert run.trajectory()[-1] == run.generate()[0]
    assert run.decode(run.encode([start]), decoding="beam")[0]


@pytest.mark.parametrize("latent", ["sentence_run", "tuned_run"])
def test_prompts_keywords_and_temperature_in_both_spaces(latent, request):
    run = request.getfixturevalue(latent)
    for text in run.generate(6, prompt="We", keywords="sequel, music"):
        assert text.startswith(("We ", "We,")) and "sequel" in text and "music" in text
    greedy = run.generate(6, decoding="greedy")
    assert run.generate(6, top_p=1e-6) == greedy != run.generate(6, temperature=10, top_p=1)
    with pytest.raises(InputError, match="draws no words"):
        run.generate(decoding="beam", temperature=0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, t, _: run.fit_guide(t, ["a"] * 12), "two or more classes"),
        (lambda run, t, _: run.fit_guide(t, ["a"] * 9 + ["b"] * 3), "'b' has 3 distinct"),
        (lambda run, t, _: run.fit_guide(t[:1] * 12, ["a", "b"] * 6), "has 1 distinct"),
        (lambda run, t, _: run.fit_guide(t, ["a", "b"]), "12 texts and 2 labels"),
        (lambda run, t, _: run.fit_guide(t, ["a", None] * 6), r"labels\[1\] is empty"),
        (lambda run, t, tone: tone.toward("positiv"), "Did you mean 'positive'"),
        (lambda run, t, tone: tone.toward("positive", -1), "weight=-1"),
        (lambda run, t, tone: run.generate(guides=[tone]), "names no class"),
        (lambda run, t, _: run.generate(guides=["positive"]), r"guides\[0\] can't be used"),
        (lambda run, t, _: run.generate(guides=[lambda x: x.argmax(1)]), "differentiable"),
        (lambda run, t, _: run.generate(guides=[lambda x: x]), "gives the shape"),
        (lambda run, t, _: run.fit_guide(set(t), ["a", "b"] * 6), "set"),
        (lambda run, t, _: run.fit_guide(t[:2], {"a", "b"}), "labels is a set"),
        (lambda run, t, _: run.rewrite("film " * 40), "takes 41 tokens"),
        (lambda run, t, _: run.encode(["film " * 40]), "takes 41 tokens"),
        (lambda run, t, _: run.guide_like("film " * 40), "takes 41 tokens"),
        (lambda run, t, _: run.generate(guides=[lambda x: (x[:, 0] - 99).sqrt()]), "not finite"),
        (lambda run, t, _: run.generate(length=8), "its writer chooses"),
        (lambda run, t, _: run.generate(prompt="film " * 40), "Shorten"),
        (lambda run, t, _: run.generate(keywords=["film", 3]), "keywords has 3"),
        (lambda run, t, _: run.infill("The ___ film."), "Use generate with prompt"),
    ],
)
def test_a_bad_request_names_its_cause(run, demo, tone, call, message):
    with pytest.raises(InputError, match=message):
        call(run, demo.test["text"][:12].tolist(), tone)


def test_a_guide_fits_only_the_vectors_it_was_made_for(tone, brief, finished_run):
    with pytest.raises(InputError, match="another run's vectors"):
        run_experiment(brief.replace(writer_steps=1)).generate(guides=[tone.toward("positive")])
    with pytest.raises(InputError, match="preset='words' or 'quick'"):
        finished_run.generate(guides=[tone.toward("positive")])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"writer": "gpt2"}, "need latent='sentence'"),
        ({"preset": "quick", "lora": True}, "lora needs an encoder-decoder"),
        ({"preset": "quick", "writer": "none"}, "needs a writer"),
    ],
)
def test_settings_must_suit_the_latent(settings, message):
    with pytest.raises(InputError, match=message):
        Config(**settings)


@pytest.mark.parametrize("preset", ["laptop", "tuned", "thesis", "smoke"])
def test_any_preset_takes_the_sentence_recipe(preset):
    config = Config(preset=preset, latent="sentence")
    assert (config.encoder, config.denoiser) == ("minilm", "vector")
    assert config.samples == Config(preset=preset).samples


def test_models_of_the_wrong_kind_are_refused(brief, tiny):
    with pytest.raises(InputError, match=r"writer=.*left to right"):
        Experiment(brief.replace(writer=tiny["bart"]))
    with pytest.raises(InputError, match="vector_size=33 is more than the 32"):
        Experiment(brief.replace(vector_size=33))


def test_the_plain_writer_takes_the_same_steps_and_sees_no_vector(brief, tiny):
    settings = brief.replace(plain_writer=True, encoder=tiny["bart"])
    result = run_experiment(settings).result
    assert result["plain_writer"]["steps"] == result["writer"]["steps"] == 30
    plain = Experiment(settings).variants.plain_writer[0]
    assert len(set(plain.generate(8, decoding="greedy"))) == 1


def test_it_resumes_in_the_writer_to_the_same_weights(brief, tmp_path, monkeypatch, caplog):
    whole = run_experiment(brief)
    assert "A sample so far: " in caplog.text
    for name in ("RUNS", "CACHE"):
        monkeypatch.setenv(f"LDLM_{name}_DIR", str(tmp_path / "again" / name))
    step, steps = TrainingLoop.step, []

    def counted(loop):
        steps.append(loop.steps_done)
        if len(steps) == 28:
            raise KeyboardInterrupt
        return step(loop)

    monkeypatch.setattr(TrainingLoop, "step", counted)
    brief = brief.replace(checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        run_experiment(brief.replace(checkpoint_seconds=0))
    resumed = run_experiment(brief)
    assert steps[28:33] == [27, 28, 29, 0, 1]
    assert resumed.samples.equals(whole.samples)


def test_a_moved_folder_needs_no_cache_and_finds_a_moved_writer(run, tiny, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "moved")
    writer = shutil.copytree(tiny["writer"], tmp_path / "writer")
    assert load_run(folder, writer=writer, device="cpu").generate(3) == run.generate(3)
    with pytest.raises(InputError, match="writer=folder"):
        load_run(folder, writer=tiny["bart"]).generate()

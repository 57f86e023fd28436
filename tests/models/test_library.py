"""The models on their own, as a researcher uses them: with no Config, run folder or corpus."""

import subprocess
import sys
import textwrap
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest
import torch
from own_models import WithHead
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ldlm_core import Config, InputError, load_run
from ldlm_core.data import demo_label
from ldlm_core.models import (
    Checkpoint,
    Examples,
    LatentDiffusionLM,
    SentenceDiffusionLM,
    WordDiffusionLM,
    fit,
    latent_diffusion,
)
from ldlm_core.models.compact import CompactDenoiser
from ldlm_core.models.training import Recipe
from ldlm_core.models.weights import stored_tensors
from ldlm_core.study.experiment.building import recipe_of

ROOT = Path(__file__).parents[2]
SMALL = {"dim": 64, "layers": 1, "max_length": 20, "sampling_steps": 8, "precision": "fp32"}


@pytest.fixture
def texts(demo):
    return demo.train["text"][:400].tolist()


@pytest.fixture
def model(tiny, texts):
    return LatentDiffusionLM.from_encoder(tiny["bart"], texts, **SMALL)


def brought_by(*names):
    """Name the distributions that pip installs with these."""
    found, pending = set(), list(names)
    while pending:
        if (name := canonicalize_name(pending.pop())) not in found:
            found.add(name)
            needs = map(Requirement, metadata.requires(name) or ())
            pending += [r.name for r in needs if not r.marker or r.marker.evaluate({"extra": ""})]
    return found


def test_the_readmes_loop_runs_with_only_four_libraries(tiny, texts, tmp_path):
    allowed = brought_by("torch", "transformers", "peft", "safetensors") | {"ldlm-core"}
    owners = metadata.packages_distributions().items()
    absent = [name for name, own in owners if allowed.isdisjoint(map(canonicalize_name, own))]
    assert {"pandas", "pyarrow", "scipy", "sklearn"} <= set(absent)
    code = (ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0]
    code = code.replace('"google-t5/t5-small"', repr(tiny["bart"])).replace(
        "range(1000)", "range(3)"
    )
    script = f"""
import sys
sys.modules.update(dict.fromkeys(set({absent}) - set(sys.modules)))
texts = {texts}
{code.replace("dim=256, layers=4", "dim=64, layers=1, sampling_steps=4")}
assert model.generate(5) == LatentDiffusionLM.from_pretrained("my-model").generate(5)
from ldlm_core.models import SentenceDiffusionLM, WordDiffusionLM, fit
ours = {{name.split(".")[1] for name in sys.modules if name.startswith("ldlm_core.")}}
assert ours == {{"models", "errors"}}, ours
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "my-model/model.safetensors").exists()


def test_a_batch_holds_latents_a_mask_and_tokens_that_decode_again(model, texts):
    batch = model.encode(texts[:6])
    assert batch.x.shape == (*batch.mask.shape, 48) and batch.ids.shape == batch.mask.shape
    assert model.autoencoder.detokenize(batch.ids.tolist()) == texts[:6]
    assert model.decode(batch.x, batch.mask) == texts[:6]


def test_generating_leaves_the_mode_and_never_wakes_the_encoders_dropout(model):
    assert model.train().denoiser.training and not model.autoencoder.model.training
    assert model.generate(3) == model.generate(3)
    assert model.denoiser.training
    assert {w for w in model.parameters() if w.requires_grad} == set(model.denoiser.parameters())


def test_in_bf16_the_weights_that_train_stay_in_fp32(tiny, texts, tmp_path):
    model = LatentDiffusionLM.from_encoder(tiny["bart"], texts, **SMALL | {"precision": "bf16"})
    fit(model, texts, steps=3)
    written = model.generate(3)
    assert {weight.dtype for weight in model.denoiser.parameters()} == {torch.float32}
    folder = model.save_pretrained(tmp_path / "model")
    assert LatentDiffusionLM.from_pretrained(folder, precision="bf16").generate(3) == written


@pytest.mark.parametrize("kind", [LatentDiffusionLM, SentenceDiffusionLM, WordDiffusionLM])
def test_each_model_is_made_fitted_saved_and_opened_alike(kind, tiny, demo, texts, tmp_path):
    writing = {"writer": tiny["writer"], "writer_steps": 4, "vector_size": 16}
    encoder, own = {
        LatentDiffusionLM: (tiny["bart"], {}),
        SentenceDiffusionLM: (tiny["classifier"], writing),
        WordDiffusionLM: (tiny["judge"], {"vector_size": 16}),
    }[kind]
    labels = demo.train["label"][:400].str.title()
    model = kind.from_encoder(encoder, texts, labels=labels, **SMALL, **own)
    assert model.loss(model.encode(texts[:4], labels[:4])).requires_grad
    validation = Examples(demo.validation["text"][:40], demo.validation["label"][:40])
    history = fit(model, texts, labels=labels, validation=validation, steps=30, learning_rate=3e-3)
    assert history[-1]["validation_loss"] < history[-1]["trivial_loss"]
    folder, written = model.save_pretrained(tmp_path / "model"), model.generate(4, label="Positive")
    assert kind.from_pretrained(folder).generate(4, label="positive") == written
    assert load_run(folder).generate(4, label="positive") == written
    with pytest.raises(InputError, match="has no scores"):
        _ = load_run(folder).metrics
    assert hasattr(model, "infill") == (kind is not SentenceDiffusionLM)
    assert hasattr(model, "fit_guide") == (kind is not LatentDiffusionLM)


@pytest.mark.parametrize("name", ["tuned_run", "sentence_run", "words_run"])
def test_from_pretrained_opens_an_export(request, name, tmp_path):
    run = request.getfixturevalue(name)
    model = type(run.model).from_pretrained(run.save_pretrained(tmp_path / "export"))
    assert model.generate(4, label="negative") == run.generate(4, label="negative")
    other = WordDiffusionLM if name != "words_run" else LatentDiffusionLM
    with pytest.raises(InputError, match=f"Open it with {type(model).__name__}.from_pretrained"):
        other.from_pretrained(tmp_path / "export")
    with pytest.raises(InputError, match=r"not a saved model.*load_run"):
        other.from_pretrained(run.path)


def test_a_subclass_with_a_head_learns_the_grammar_and_is_saved_whole(tiny, demo, tmp_path):
    texts = demo.train["text"].tolist()
    model = WithHead.from_encoder(tiny["bart"], texts, denoiser="compact", dropout=0, **SMALL)
    fit(model, texts, steps=300, batch_size=32, optimiser="muon", learning_rate=1e-2)
    model.autoencoder.decode = None  # the head is the only decoder
    written = model.generate(20, sampling_steps=20)
    assert sum(demo_label(text) is not None for text in written) >= 5, written
    (edited,) = model.rewrite(texts[0], strength=0.05)
    assert len(set(texts[0].split()) - set(edited.split())) <= 2
    folder = model.save_pretrained(tmp_path / "model")
    assert WithHead.from_pretrained(folder).generate(20, sampling_steps=20) == written
    with pytest.raises(InputError, match=r"Open it with WithHead.from_pretrained"):
        LatentDiffusionLM.from_pretrained(folder)


def test_a_denoiser_of_your_own_is_never_imported_by_its_name(tiny, texts, tmp_path):
    model = LatentDiffusionLM.from_encoder(tiny["bart"], texts, denoiser=CompactDenoiser, **SMALL)
    folder = model.save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="give it as denoiser=CompactDenoiser"):
        LatentDiffusionLM.from_pretrained(folder)
    opened = LatentDiffusionLM.from_pretrained(folder, denoiser=CompactDenoiser)
    assert opened.generate(2) == model.generate(2)


def test_fit_takes_a_loss_function(model, texts):
    bias = model.denoiser.output.bias
    fit(model, texts, loss=lambda _: (bias - 0.5).square().mean(), steps=100, learning_rate=0.05)
    torch.testing.assert_close(bias.detach(), torch.full((48,), 0.5), atol=0.02, rtol=0)


def test_the_models_own_example_takes_its_setting_and_saves_it(tiny, texts, tmp_path):
    example = latent_diffusion.__doc__.partition("is saved:\n")[2]
    names = {"dataclass": dataclass, "LatentDiffusionLM": LatentDiffusionLM, "__name__": __name__}
    exec(textwrap.dedent(example), names)
    model = names["Weighted"].from_encoder(tiny["bart"], texts, power=50.0, **SMALL)
    batch = model.encode(texts)
    assert model.loss(batch) < 0.2 * LatentDiffusionLM.loss(model, batch)
    folder = model.save_pretrained(tmp_path / "model")
    assert names["Weighted"].from_pretrained(folder).settings.power == 50


def test_a_time_limit_stops_fit_at_a_checkpoint(model, texts, tmp_path):
    checkpoint = Checkpoint(tmp_path / "saved", time_limit=0)
    ends = [fit(model, texts, steps=30, checkpoint=checkpoint)[-1]["step"] for _ in range(3)]
    assert ends == [3, 6, 9]


def test_fit_resumes_its_own_checkpoint_and_refuses_another(tiny, texts, tmp_path):
    def trained(on_log=None, schedule="linear", **changes):
        model = WithHead.from_encoder(tiny["bart"], texts, schedule=schedule, **SMALL)
        options = {"steps": 120, "batch_size": 4, "checkpoint": Checkpoint(tmp_path / "saved", 0)}
        fit(model, texts, on_log=on_log, **options | changes)
        return stored_tensors(model)

    def interrupt(history):
        if history[-1]["step"] == 120:  # by when the average has stopped copying
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(interrupt)
    logged, expected = [], trained(checkpoint=None)
    for _ in range(2):
        resumed = trained(lambda history: logged.append(history[-1]["step"]))
        torch.testing.assert_close(resumed, expected, atol=0, rtol=0)
    assert logged == [120]
    for change in ({"learning_rate": 0.1}, {"schedule": "cosine"}):
        with pytest.raises(InputError, match="other texts or settings"):
            trained(**change)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda m, t: m.encode(t[0]), InputError, "Give a list"),
        (lambda m, t: m.encode(t[:2], labels=["a", "b"]), InputError, "trained without labels"),
        (lambda m, t: fit(m, t, labels=["a"] * len(t)), InputError, "made without labels"),
        (lambda m, t: fit(m, t, step=3), TypeError, "Did you mean 'steps'"),
        (lambda m, t: fit(m, t, optimiser="adam"), InputError, "Did you mean 'adamw'"),
        (lambda m, t: fit(m, t, lr=0.1), TypeError, "takes .*learning_rate"),
        (lambda m, t: fit(m, t, loss="l2"), InputError, "loss='l2' to from_encoder"),
        (lambda m, t: fit(m, t, gradient_clip=0), InputError, "gradient_clip=0"),
        (lambda m, t: m.generate(guides=[abs]), InputError, "a model of sentences or of words"),
        (lambda m, t: m.generate(sampling_steps=0), InputError, "sampling_steps=0"),
        (lambda m, t: m.rewrite(t[0], prompt="The"), TypeError, "no option 'prompt'"),
        (lambda m, t: m.rewrite("film " * 30), InputError, "takes 32 tokens"),
    ],
)
def test_a_wrong_call_names_its_cause(model, texts, call, error, cause):
    with pytest.raises(error, match=cause):
        call(model, texts)


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"loss": "L1"}, InputError, "Did you mean 'l1'"),
        ({"dim": 100}, InputError, "multiple"),
        ({"layer": 2}, TypeError, "Did you mean 'layers'"),
        ({"schedule": "cosin"}, InputError, "Did you mean 'cosine'"),
        ({"labels": ["a"]}, InputError, "400 texts and 1 labels"),
    ],
)
def test_a_wrong_setting_names_its_cause(tiny, texts, settings, error, cause):
    with pytest.raises(error, match=cause):
        LatentDiffusionLM.from_encoder(tiny["bart"], texts, **settings)


@pytest.mark.parametrize("kind", [LatentDiffusionLM, SentenceDiffusionLM, WordDiffusionLM])
def test_the_librarys_defaults_are_the_presets(kind):
    config = Config(preset="thesis", latent=kind.latent)
    assert kind.settings_class.among(dict(config)) == kind.settings_class()
    if kind is LatentDiffusionLM:
        assert Recipe(**recipe_of(config)) == Recipe(warmup_steps=1000)
        assert Recipe().rate(499) == 0.5

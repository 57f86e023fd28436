import math
import re

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ldlm_core import Config, Experiment, InputError, load_run, run_experiment
from ldlm_core.data import demo_label
from ldlm_core.models import Adaptation, FlowLM, LatentDiffusionLM, fit
from ldlm_core.models.adaptation import standardised
from ldlm_core.models.autoencoder import spread
from ldlm_core.models.flow import FlowSettings, euler

SENTENCE = "We loved this witty film."


def flow_time(alpha):
    """Solve α = τ² / (τ² + 4·(1 − τ)²), which is the signal's share of τ·x + (1 − τ)·2ε."""
    return 2 * alpha**0.5 / (2 * alpha**0.5 + (1 - alpha) ** 0.5)


@pytest.fixture(scope="module")
def texts(demo):
    return demo.train["text"].tolist()


@pytest.fixture
def untrained(tiny, texts):
    def make(encoder="judge", **settings):
        return FlowLM.from_encoder(tiny[encoder], texts[:200], dim=64, layers=1, **settings)

    return make


def test_the_schedule_is_elfs_logit_normal():
    alpha = FlowSettings(noise_level=1.5 + math.log(2), noise_spread=0.8).alphas()
    quantiles = stats.norm(-1.5, 0.8).ppf(1 - (torch.arange(1000).double() + 0.5) / 1000)
    assert flow_time(alpha).logit().tolist() == pytest.approx(quantiles.tolist())


def test_the_loss_is_the_velocitys_error(untrained, texts):
    model, t = untrained(), torch.tensor([0, 300, 999])
    batch = model.encode(texts[:3])  # an untrained denoiser estimates zero
    errors = [x[real].square().mean() for x, real in zip(batch.x, batch.mask, strict=True)]
    expected = torch.stack(errors) / (1 - flow_time(model.alpha[t])).clamp(min=0.05) ** 2
    torch.testing.assert_close(model.sentence_losses(batch, t), expected, rtol=1e-4, atol=0)


def test_without_renoising_a_step_is_eulers():
    alpha, seen = [0.5, 0.1], []
    z, x = torch.tensor([0.7]), torch.tensor([-1.3])
    euler(lambda own, *_: seen.append(own) or x, z, lambda: torch.ones(1), alpha, [1, 0])
    (then, now), size = map(flow_time, alpha), lambda tau: math.hypot(tau, 2 * (1 - tau))
    stepped = z * size(now) + (then - now) * (x - z * size(now)) / (1 - now)
    torch.testing.assert_close(seen[1], stepped / size(then))


@pytest.mark.parametrize("renoising", [0, 0.5, 1])
def test_a_step_keeps_the_marginal_of_a_known_latent(renoising):
    generator, seen = torch.Generator().manual_seed(0), []

    def noise():
        return torch.randn(50_000, generator=generator)

    z, x = 0.1**0.5 * 2 + 0.9**0.5 * noise(), torch.tensor(2.0)
    euler(lambda own, *_: seen.append(own) or x, z, noise, [0.64, 0.1], [1, 0], renoising)
    assert [seen[1].mean(), seen[1].std()] == pytest.approx([1.6, 0.6], abs=0.01)


def test_self_guidance_extrapolates(untrained):
    model, mask = untrained(), torch.ones(1, 4, dtype=torch.bool)
    model.denoiser.forward = lambda z, t, mask, labels, previous: z + (previous is not None)
    estimate_x, z = model.estimator(mask, model.request(self_guidance=3)), torch.zeros(1, 4, 32)
    assert (estimate_x(z, 5, None) == 0).all() and (estimate_x(z, 5, z) == 3).all()


def test_a_run_on_an_encoder_alone_writes_the_grammar_and_obeys_labels(flow_run):
    found = flow_run.scores.groupby(["metric", "variant"])["value"].mean()["in_grammar"]
    assert found["model"] > 0.3 > found["pure_noise"]
    for label in flow_run.labels:
        written = [demo_label(text) for text in flow_run.generate(20, label=label)]
        assert written.count(label) > 15


def test_every_control_works(flow_run, texts):
    model = flow_run.model
    assert model.reconstruct(texts[:20]) == model.as_tokenized(texts[:20])
    assert set(model.token_counts(flow_run.generate(5, length=9))) == {9}
    for text in flow_run.infill("We ___ film ___", 5):
        assert re.match(r"We\b.+ film\b.+", text)
    weak, strong = (flow_run.rewrite(texts[0], 10, strength=own) for own in (0.05, 1))
    assert weak.count(texts[0]) >= 8 > strong.count(texts[0])
    assert model.generate(5, decoding="beam") == model.generate(5)
    hot = model.generate(5, temperature=10, top_p=1)
    assert hot[:2] == model.generate(2, temperature=10, top_p=1) != model.generate(2)


def test_an_export_and_a_saved_model_generate_the_same(flow_run, tmp_path):
    export = flow_run.save_pretrained(tmp_path / "export")
    assert load_run(export).generate(5) == flow_run.generate(5)
    for folder in (export, flow_run.model.save_pretrained(tmp_path / "saved")):
        assert FlowLM.from_pretrained(folder).generate(5) == flow_run.generate(5)
        with pytest.raises(InputError, match="Open it with FlowLM"):
            LatentDiffusionLM.from_pretrained(folder)


def test_static_latents_see_no_context(untrained, tiny, texts):
    for contextual in (True, False):
        x = untrained("bart", contextual=contextual).encode([SENTENCE, "We hated this film."]).x
        assert torch.equal(x[0, 3], x[1, 3]) != contextual
    with pytest.raises(InputError, match="decoder can't read"):
        LatentDiffusionLM.from_encoder(tiny["bart"], texts, contextual=False)


def test_tokens_that_the_head_lacks_are_not_counted_and_a_template_keeps_them(tiny):
    model = FlowLM.from_encoder(tiny["judge"], ["We loved this film."] * 3, dim=64, layers=1)
    batch = model.encode(["witty"])
    assert model.head.loss(batch.x, batch.ids, batch.mask).item() == pytest.approx(math.log(7))
    assert model.infill("witty ___", sampling_steps=2)[0].startswith("witty")


def test_word_pieces_get_the_corpus_spacing_back(tiny, tmp_path):
    corpus = ["a kid-friendly pub (£20-25), cheap.", "a pub."]
    words = [
        "[UNK]",
        *["a", "kid", "-", "friendly", "pub", "(", "£20", "25", ")", ",", "cheap", "."],
    ]
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(words)}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    transformers.AutoModel.from_pretrained(tiny["judge"]).save_pretrained(tmp_path)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    model = FlowLM.from_encoder(tmp_path, corpus, dim=64, layers=1)
    batch = model.encode(corpus[:1])
    model.head.forward = lambda logits: logits
    logits = (batch.ids[..., None] == model.head.tokens).float()
    assert model.as_tokenized(corpus[:1]) != corpus[:1]
    assert (
        model.head.write(logits, batch.mask, model.plain_request(1), model.autoencoder)
        == corpus[:1]
    )
    model._read = lambda *_: logits  # a head that makes no mistake has only exact round trips
    assert model.round_trips(corpus[:1], model.autoencoder) == (corpus[:1], corpus[:1])


@given(st.floats(0.1, 10), st.floats(-5, 5))
def test_standardising_removes_a_scale_and_a_shift_and_their_gradients(scale, shift):
    like = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    mask = torch.arange(5) < torch.tensor([[5], [3], [2]])
    change = torch.tensor([scale, shift], dtype=torch.float64, requires_grad=True)
    x = standardised((like * change[0] + change[1]).masked_fill(~mask[..., None], 99), like, mask)
    torch.testing.assert_close(x[mask], like[mask], atol=1e-5, rtol=0)
    assert torch.autograd.grad(x[mask].pow(3).sum(), change)[0].abs().max() < 1e-3


@pytest.mark.parametrize("kind", [FlowLM, LatentDiffusionLM])
def test_a_stable_adaptation_moves_the_latents_and_not_their_scale(kind, tiny, texts):
    model = kind.from_encoder(tiny["bart"], texts[:128], dim=64, layers=1, precision="fp32")
    before = model.autoencoder.vectors(texts[:128])
    adaptation = Adaptation(unfreeze_layers=1, learning_rate=3e-2)
    log = fit(model, texts[:128], steps=20, batch_size=16, adaptation=adaptation)
    after = model.autoencoder.vectors(texts[:128])
    assert spread(after - before) > 0.1 * spread(before) and log[-1]["latent_shift"] > 0.1
    torch.testing.assert_close(spread(after), spread(before))
    torch.testing.assert_close(after.mean(0), before.mean(0), atol=1e-4, rtol=0)


def test_lora_and_the_pretrained_decoder_as_a_control(config):
    run = run_experiment(config.replace(model="flow", lora=True, other_decoders=True))
    assert set(run.samples["variant"]) == {"model", "frozen_decoder", "nearest_token"}
    assert load_run(run.path).generate(10) == run.samples["text"][:10].tolist()


def test_a_users_subclass_takes_an_encoder_alone(config, tiny):
    own = config.replace(model="flow", encoder=tiny["judge"]).model_dump()
    own |= {"model": "own_models:NoisierFlow", "self_guidance": 2}
    assert type(Experiment(Config(**own)).untrained).__name__ == "NoisierFlow"


def test_settings_that_need_the_flow_model_are_refused(config):
    for name, value in (("loss", "velocity"), ("schedule", "logit_normal"), ("sampler", "euler")):
        with pytest.raises(InputError, match="needs the flow model"):
            Config(**{name: value})
    with pytest.raises(InputError, match="no pretrained decoder"):
        Config(preset="flow", tune_decoder=True)
    with pytest.raises(InputError, match="self_guidance has no effect without model='flow'"):
        Experiment(config.replace(self_guidance=2))


def test_the_library_has_the_presets_defaults():
    assert FlowSettings.among(dict(Config(preset="flow"))) == FlowSettings()

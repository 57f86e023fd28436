import shutil

import pytest
import torch

from ldlm_core import InputError, load_run, run_experiment
from ldlm_core.evaluation.references import round_trip_scores
from ldlm_core.models.batching import length_mask
from ldlm_core.models.decoder_tuning import noise_and_swaps, tune_decoder
from ldlm_core.models.examples import Examples
from ldlm_core.models.seeds import seeded
from notebooks.helpers.diagnostics import with_noise


@pytest.fixture
def tuning(config):
    return config.replace(tune_decoder=True, decoder_steps=10)


def texts_of(run, variant):
    return run.samples["text"][run.samples["variant"] == variant].tolist()


def test_corruption_keeps_the_variance_and_never_swaps_in_padding():
    mask = length_mask([8, 4] * 300)
    with seeded(0, mask.device):
        x = torch.where(mask[..., None], torch.randn(600, 8, 16), torch.nan)
        damaged = noise_and_swaps(x, mask)[mask]
    assert damaged.std().item() == pytest.approx(1, abs=0.02)
    assert 0.6 < (damaged * x[mask]).mean() < 0.85


def test_a_tuned_decoder_reads_noisy_latents_better(model_of, tiny, demo):
    train, held_out = demo.train["text"].tolist(), demo.validation["text"][:200].tolist()
    model = model_of(tiny["bart"])
    model.prepare(Examples(train))
    (updates, _), normaliser = tune_decoder(model, train, steps=200), model.normaliser
    assert all(name.startswith("model.decoder.") for name in updates)
    noise = with_noise(2 * normaliser.std.item())

    def shrunk(*batch):  # back to unit variance, as in training
        return normaliser.mean + (noise(*batch) - normaliser.mean) / 5**0.5

    frozen, tuned = (
        round_trip_scores(*coder.round_trips(held_out, shrunk))[1]
        for coder in (model.autoencoder, model.autoencoder.reloaded(updates))
    )
    assert tuned > frozen + 5


def test_a_tuned_run_scores_the_frozen_decoder_and_pure_noise(tuning, finished_run):
    run = run_experiment(tuning)
    assert texts_of(run, "frozen_decoder") == texts_of(finished_run, "model")
    assert texts_of(run, "model") != texts_of(run, "frozen_decoder")
    scored = set(run.scores.query("metric == 'detector'")["variant"])
    assert scored == {"model", "frozen_decoder", "pure_noise", "reference"}
    assert run.samples.query("variant == 'pure_noise'")["label"].isna().all()


def test_runs_share_a_decoder_and_the_floor_ignores_the_denoiser(tuning, caplog):
    first = run_experiment(tuning)
    caplog.clear()
    second = run_experiment(tuning.replace(seed=1, layers=2))
    assert "Fine-tuning the decoder" not in caplog.text
    assert texts_of(second, "pure_noise") == texts_of(first, "pure_noise")
    assert texts_of(second, "model") != texts_of(first, "model")


@pytest.mark.parametrize(
    ("both", "second"),
    [
        ({}, {"decoder_steps": 11}),
        ({}, {"lora": True}),
        ({}, {"train_limit": 200}),
        ({"decoder_corruption": "denoiser"}, {"seed": 1}),
    ],
)
def test_a_decoder_isnt_shared_where_it_would_differ(tuning, tmp_path, both, second):
    first = tuning.replace(**both, sampling_repeats=1, class_samples=0)
    run_experiment(first)
    run_experiment(first.replace(**second))
    assert len(list(tmp_path.glob("cache/decoders/*/weights.safetensors"))) == 2


def test_the_run_folder_carries_its_decoder(config, tuning, tmp_path):
    run_experiment(config)
    run = run_experiment(tuning)
    shutil.rmtree(tmp_path / "cache")
    assert load_run(run.path, device="cpu").generate(10) == texts_of(run, "model")[:10]
    (run.scoring_path / "decoder.safetensors").unlink()
    with pytest.raises(InputError, match=r"decoder.safetensors is damaged"):
        load_run(run.path).generate()

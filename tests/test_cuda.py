"""The GPU path: on a CUDA device where there is one, and else on a simulated one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from simulated_gpu import gpu, real_only  # noqa: F401 (a fixture)

from ldlm_core import RunError, load_run, recover, run_experiment
from ldlm_core.evaluation.control import keeps_words
from ldlm_core.evaluation.models import Oracle
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.training import Recipe, training_loop
from ldlm_core.study.experiment.building import choose_compute, examples_of
from notebooks.helpers.benchmark.steps import randomise
from notebooks.helpers.recovery.lstm import Training, make_vocabulary, trained_model
from scripts import check_gpu
from scripts.check_graphs import Trial
from scripts.stand_ins import Sizes


@pytest.fixture
def on_gpu(config):
    return config.replace(device="cuda", precision="auto")


@real_only
def test_bf16_is_chosen_from_ampere_on(on_gpu):
    expected = "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp32"
    assert choose_compute(on_gpu).precision == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "fp32", "decoding": "beam", "batch_tokens": 64},
        {"decoding": "nucleus", "lora": True, "tune_decoder": True},
        {"unfreeze_layers": 1, "tune_decoder": True, "decoder_corruption": "denoiser"},
        {"model": "flow", "decoding": "sample", "other_decoders": True, "infill_samples": 2},
    ],
)
def test_a_gpu_run_learns_and_opens_on_a_cpu(on_gpu, changes):
    run = run_experiment(on_gpu.replace(sampling_repeats=1, class_conditioning=False, **changes))
    losses = run.history["validation_loss"].dropna()
    assert losses.iloc[-1] < losses.iloc[0]
    assert run.result["provenance"]["device"] == "cuda"
    assert len(load_run(run.path, device="cpu").generate(3)) == 3


def test_the_denoiser_agrees_with_the_cpu(config, model_of, demo):
    randomise(denoiser := model_of(config.encoder, demo.labels).denoiser.eval())
    z = torch.randn(2, 7, 48)
    mask = torch.arange(7) < torch.tensor([[7], [3]])
    inputs = (z, torch.tensor([5, 900]), mask, torch.tensor([0, 2]), z)
    expected = denoiser(*inputs)
    actual = denoiser.cuda()(*(tensor.cuda() for tensor in inputs)).cpu()
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@real_only
def test_a_training_step_never_waits_for_the_device(on_gpu, model_of, demo):
    model = model_of(on_gpu.encoder, demo.labels, device="cuda")
    dataset = model.dataset(examples_of(demo.train, demo.labels))
    loop, _ = training_loop(model, model.loss, dataset, Recipe(steps=20, batch_size=16))
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [loop.step() for _ in range(4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@real_only
def test_out_of_memory_names_the_setting_to_lower(on_gpu):
    with pytest.raises(RunError, match="batch_tokens"), choose_compute(on_gpu).explaining_memory():
        torch.empty(2**50, device="cuda")


@real_only
def test_the_tuned_recipe_trains_and_obeys_its_label(tuned_run, classifier):
    run = run_experiment(tuned_run.config.replace(device="cuda", precision="auto"))
    positive, negative = (
        classifier.probabilities(run.generate(40, label=label))[:, 1].mean()
        for label in ("positive", "negative")
    )
    assert positive > negative + 0.3


@pytest.mark.parametrize("decoding", ["greedy", "beam", "sample"])
def test_a_cpu_run_edits_text_on_a_gpu(tuned_run, demo, decoding):
    run, template = load_run(tuned_run.path, device="cuda"), "The ___ is ___."
    start, end = demo.test["text"][:2]
    assert all(keeps_words(template, text) for text in run.infill(template, 4, decoding=decoding))
    assert run.rewrite(start, strength=0) == [start]
    assert run.interpolate(start, end, 3)[::2] == [start, end]


def test_the_oracle_agrees_with_the_cpu(config, on_gpu, demo):
    model, texts = find_model("oracle", config.oracle), demo.test["text"][:20].tolist()
    expected, actual = (Oracle(model, choose_compute(own)) for own in (config, on_gpu))
    np.testing.assert_allclose(actual.features(texts), expected.features(texts), atol=1e-4)


def test_every_control_and_judge_runs(tuned_run):
    brief = {
        "steps": 10,
        "train_limit": 128,
        "baseline_steps": 2,
        "sampling_steps": 2,
        "level_samples": 0,
    }
    run = run_experiment(tuned_run.config.replace(device="cuda", sampling_repeats=1, **brief))
    assert set(run.scores["variant"]) == set(tuned_run.scores["variant"]) - {"level"}
    seen, latents = [], run.encode(["We loved this witty film."])
    assert run.generate(2, level=0.5, callback=seen.append) == run.decode(seen[-1].estimates)
    assert len(run.trajectory()) == 2 and latents[0].is_cpu


def test_sentence_vectors_train_and_are_steered(sentence_run, demo):
    brief = {"steps": 4, "writer_steps": 2, "train_limit": 128, "sampling_steps": 2}
    run = run_experiment(sentence_run.config.replace(device="cuda", plain_writer=True, **brief))
    tone, example = run.fit_guide(demo.test["text"], demo.test["label"]), demo.test["text"][0]
    guides = [tone.toward("positive"), run.guide_like(example), lambda x: x[:, 0]]
    assert all("film" in text for text in run.generate(2, guides=guides, keywords=["film"]))
    assert len(run.rewrite([example, example], guides=guides)) == 2


@pytest.mark.parametrize("denoiser", ["compact", "pretrained"])
def test_word_embeddings_train_and_edit(words_config, denoiser):
    changes = {"device": "cuda", "steps": 4, "sampling_steps": 3, "denoiser": denoiser}
    run = run_experiment(words_config.replace(**changes))
    assert "Zürich" in run.generate(keywords=["Zürich"], candidates=2)[0]
    assert "Zürich" in run.rewrite("Zürich was awful.", label="positive", keep="Zürich")[0]


def test_recovery_runs(tiny, demo):
    assert (
        recover(["We loved"], tiny["gpt2"], device="cuda", steps=3, beams=2)["text"][0]
        == "We loved"
    )
    training = Training(width=8, corpora=["demo"], vocabulary=300, train_steps=4)
    vocabulary = make_vocabulary([demo], 300)
    assert trained_model(training, [demo], vocabulary, Compute.choose("cuda"))[1]["best_step"] == 4


@pytest.mark.parametrize("owner", ["ldlm_core.models.examples", "ldlm_core.models.batching"])
def test_a_tensor_that_is_left_on_the_host_is_caught(on_gpu, monkeypatch, owner):
    monkeypatch.setattr(f"{owner}.send", lambda tensor, device: tensor)
    with pytest.raises(RuntimeError, match="same device"):
        run_experiment(on_gpu.replace(steps=2, sampling_repeats=1))


def test_a_tensor_on_the_gpu_has_no_numpy():
    with pytest.raises(TypeError, match="numpy"):
        (torch.ones(2, device="cuda") + 1).numpy()


def test_the_gpu_check_times_both_sides():
    sizes, recipe = Sizes(width=64, layers=1, vocabulary=300, sentences=200), Recipe(batch_size=4)
    small = {"dim": 64, "layers": 1, "max_length": 8, "sampling_steps": 2}
    record = check_gpu.check(Compute.choose("cuda"), sizes, recipe, 1, Trial(10, 1, 3), **small)
    step, sampling = (
        record[k]["seconds"]["fp32"]["median"]
        for k in ("training_step", "sampling_step_per_sentence")
    )
    assert record["cell_hours"]["fp32"] == pytest.approx(
        (50_000 * step + 15_000 * 250 * sampling) / 3600
    )
    assert record["largest_differences"].keys() == {"tokens", "flow", "sentence", "words"}
    assert "agrees with the CPU" in check_gpu.summary(record)
    assert record["cuda_graphs"]["agrees_with_eager"]
    for name, own in record["cuda_graphs"]["training"].items():
        assert own["refusal"] is None and own["replayed_steps"] > 0, name


def test_the_gpu_check_needs_no_other_library():
    absent = ["pandas", "pydantic", "pooch", "scipy", "sklearn", "spacy", "peft", "psutil"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import scripts.check_gpu"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)

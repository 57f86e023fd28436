"""Replayed steps against eager ones: on a CUDA device where there is one, else a simulated one."""

import random
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from own_models import WithHead
from simulated_gpu import gpu, real_only  # noqa: F401 (a fixture)

from ldlm_core import run_experiment
from ldlm_core.models import (
    Adaptation,
    Checkpoint,
    FlowLM,
    LatentDiffusionLM,
    SentenceDiffusionLM,
    WordDiffusionLM,
    fit,
)
from ldlm_core.models.batching import TrainingOrder
from ldlm_core.models.examples import Examples
from ldlm_core.models.graphs import Replay, _Operations
from ldlm_core.models.seeds import SentenceNoise, seeded
from ldlm_core.models.training import Recipe, training_loop
from ldlm_core.models.weights import stored_tensors
from notebooks.helpers.benchmark.steps import randomise

GPU = torch.device("cuda", 0)
SMALL = {"dim": 64, "layers": 1, "max_length": 16, "device": "cuda", "precision": "fp32"}
# The warm-up changes the rate at every step.
RECIPE = {"steps": 24, "batch_size": 8, "learning_rate": 1e-3, "warmup_steps": 24}


@pytest.fixture
def texts(demo):
    return demo.train["text"][:200].tolist()


@pytest.fixture(autouse=True)
def lagging_average(monkeypatch):
    monkeypatch.setattr("ldlm_core.models.training.EMA_COPY_STEPS", 0)


def twin(model, cuda_graphs):
    parts = replace(model.parts, compute=replace(model.compute, cuda_graphs=cuda_graphs))
    return type(model).build(parts, stored_tensors(model))


def replayed(history):
    return sum(entry["replayed"] for entry in history)


def assert_same_weights(first, second):
    tensors = ({k: own.cpu() for k, own in stored_tensors(m).items()} for m in (first, second))
    torch.testing.assert_close(*tensors, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "encoder", "settings", "options"),
    [
        (LatentDiffusionLM, "bart", {}, {}),
        pytest.param(LatentDiffusionLM, "bart", {"precision": "bf16"}, {}, marks=real_only),
        (LatentDiffusionLM, "bart", {"denoiser": "compact"}, {"optimiser": "muon"}),
        (LatentDiffusionLM, "bart", {}, {"adaptation": Adaptation()}),
        (LatentDiffusionLM, "t5", {}, {"adaptation": Adaptation(objective="naive")}),
        (WithHead, "bart", {"sources": True}, {}),
        (FlowLM, "judge", {}, {"adaptation": Adaptation()}),
        (SentenceDiffusionLM, "classifier", {"vector_size": 16, "writer_steps": 1}, {}),
        (WordDiffusionLM, "judge", {"vector_size": 8}, {}),
    ],
    ids=["thesis", "bf16", "muon", "lora", "naive-t5", "pairs", "flow", "sentence", "words"],
)
def test_replay_trains_as_eager_steps_do(tiny, demo, texts, kind, encoder, settings, options):
    given = {"labels": demo.train["label"][:200].tolist()}
    if "sources" in settings:
        given["sources"] = texts[::-1]
    if kind is SentenceDiffusionLM:
        settings = settings | {"writer": tiny["writer"]}
    eager = kind.from_encoder(tiny[encoder], texts, **SMALL | settings | given)
    graphed = twin(eager, cuda_graphs=True)
    expected, history = (fit(m, texts, **given, **RECIPE, **options) for m in (eager, graphed))
    assert replayed(history) >= RECIPE["steps"] - 10 and "replayed" not in expected[-1]
    losses = [[entry["loss"] for entry in own] for own in (history, expected)]
    np.testing.assert_allclose(*losses, rtol=1e-2 if "precision" in settings else 1e-4)
    if "precision" not in settings:
        assert_same_weights(graphed, eager)


@pytest.fixture
def model(tiny, texts):
    return LatentDiffusionLM.from_encoder(tiny["bart"], texts, cuda_graphs=True, **SMALL)


def test_a_replayed_training_resumes(model, texts, tmp_path):
    stopped, file = twin(model, True), tmp_path / "saved"
    fit(model, texts, **RECIPE)
    for _ in range(6):
        fit(twin(stopped, True), texts, checkpoint=Checkpoint(file, time_limit=0), **RECIPE)
    assert replayed(fit(stopped, texts, checkpoint=file, **RECIPE))
    assert_same_weights(stopped, model)


def test_each_replay_draws_its_own_noise_and_dropout():
    replay = Replay(lambda x: (torch.randn_like(x), torch.dropout(x, 0.5, True)), GPU, "It")

    def drawn(seed):
        with seeded(seed, GPU):
            return torch.stack(replay(torch.ones(99, device=GPU))).cpu()

    eager, _, first, second, again = map(drawn, (0, 0, 0, 1, 0))
    assert replay.replays == 3
    assert torch.equal(first, eager) and torch.equal(first, again)
    assert (first != second).any(1).all()


@pytest.mark.parametrize(
    ("weight", "reason"),
    [
        (lambda batch, calls: 1 + batch.x.max().item(), "Python numbers change"),
        (lambda batch, calls: 1 + next(calls) / 10, "Python numbers change"),
        (lambda batch, calls: torch.tensor(1 + next(calls) / 10), "Python numbers change"),
        (lambda batch, calls: 1 + (random.random() < 2), "random numbers"),
        (lambda batch, calls: 1 + bool(batch.mask.any()), "capturing it failed"),
    ],
)
def test_a_loss_that_cant_be_captured_runs_eagerly(model, texts, caplog, weight, reason):
    def trained(own):
        calls = count()
        return fit(own, texts, loss=lambda batch: weight(batch, calls) * own.loss(batch), **RECIPE)

    trained(eager := twin(model, cuda_graphs=False))
    assert not replayed(trained(model))
    assert caplog.text.count("runs without CUDA graphs") == 1 and reason in caplog.text
    assert_same_weights(model, eager)


@pytest.mark.parametrize(
    ("work", "is_mixed"),
    [
        (lambda: torch.rand(2, device="meta") * torch.ones(()), False),
        (lambda: torch.ones(2, device="meta") * torch.rand(()), True),
        (lambda: torch.ones(2).to("meta"), True),
    ],
)
def test_a_rehearsal_sees_the_hosts_random_numbers_and_tensors(work, is_mixed):
    with _Operations() as operations:
        work()
    assert operations.mixes_host_and_device == is_mixed


def test_random_batches_have_few_shapes_and_are_read_on_the_device(tiny, texts):
    model = LatentDiffusionLM.from_encoder(tiny["bart"], texts, **SMALL | {"max_length": 20})
    dataset = model.dataset(Examples(texts)).on(model.compute)
    loop, _ = training_loop(model, model.loss, dataset, Recipe(batch_size=2))
    lengths = {batch.x.shape[1] for step in range(100) for batch, _ in loop.batches(step)}
    assert dataset.latents.values.is_cuda
    assert len(lengths) > 1 and lengths <= {8, 16, 20}


def test_random_batches_mix_their_lengths():
    lengths = np.arange(640)
    spreads = [
        np.mean([lengths[TrainingOrder(lengths, 64, 0, grouped).rows(s)].std() for s in range(10)])
        for grouped in (False, True)
    ]
    assert spreads == pytest.approx([lengths.std(), lengths[:64].std()], rel=0.05)


def test_a_sentences_noise_on_a_gpu_is_fresh_and_its_own():
    alone, together = SentenceNoise([7], [3], 50, GPU), SentenceNoise([1, 7], [9, 3], 50, GPU)
    first, second = (torch.stack([own() for _ in range(40)]).cpu() for own in (alone, together))
    assert torch.equal(first[:, 0], second[:, 1, :3]) and not second[:, 1, 3:].any()
    assert (first.flatten(1).corrcoef() - torch.eye(40)).abs().max() < 0.4


def test_replay_samples_as_eager_calls_do(tiny, demo, texts):
    labels = demo.train["label"][:200]
    eager = LatentDiffusionLM.from_encoder(tiny["bart"], texts, labels=labels, **SMALL)
    randomise(eager.denoiser)
    graphed, steps = twin(eager, cuda_graphs=True), ([], [])
    for model, seen in zip((eager, graphed), steps, strict=True):
        model.generate(3, label="positive", guidance=2, sampling_steps=100, callback=seen.append)
    torch.testing.assert_close(*(own[-1].estimates for own in steps), atol=1e-3, rtol=0)
    assert graphed.replayed_calls > 190 and "forward" not in vars(graphed.denoiser)


def test_the_record_says_which_path_ran(config):
    brief = {"steps": 30, "sampling_steps": 100, "sampling_repeats": 1, "class_conditioning": False}
    run = run_experiment(config.replace(device="cuda", cuda_graphs=True, **brief))
    assert 0 < run.result["replayed"]["training_steps"] == run.history["replayed"].sum() < 30
    assert 90 < run.result["replayed"]["sampling_calls"] < 100

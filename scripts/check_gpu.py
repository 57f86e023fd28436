"""A first minute on a GPU: python -m scripts.check_gpu

For each latent space, it trains the denoiser for a step and samples from it, and checks that the
device agrees with the CPU. It then times the thesis's (512, 10) denoiser beside the published
procedure, and says how long a cell would take. It needs torch, transformers and safetensors, and
downloads nothing: the weights and sentences are random, at the real sizes.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BartConfig, BartModel

from ldlm_core import word_diffusion
from ldlm_core.denoisers import Shape, ThesisDenoiser, VectorDenoiser
from ldlm_core.diffusion import (
    Batch,
    Diffusion,
    alphas,
    ddim,
    diffusion_loss,
    estimator,
    linear,
    sample,
)
from ldlm_core.errors import InputError, RunError
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows, length_mask
from ldlm_core.runtime.device import Compute, seeded
from ldlm_core.runtime.provenance import peak_memory, provenance
from ldlm_core.training.denoiser import DataLoader, Normaliser
from notebooks.helpers.benchmark.published_procedure import SAMPLING_STEPS, PublishedProcedure
from notebooks.helpers.benchmark.steps import Steps, randomise, time_sampling, time_training

TOLERANCE = 1e-3  # in fp32, on latents of unit variance
THESIS = Shape(width=768, max_length=64, classes=2, dim=512, layers=10, dropout=0.1)
SENTENCE = Shape(width=128, max_length=1, classes=2, dim=256, layers=2)
WORDS = Shape(width=192, max_length=64, classes=2, dim=192, layers=4, self_conditioning=False)
# These are the settings that training reads. A Config would need pydantic.
SETTINGS: Any = SimpleNamespace(
    loss="l1",
    label_dropout=0.1,
    self_conditioning=True,
    steps=50_000,
    batch_size=64,
    optimiser="adamw",
    learning_rate=1e-4,
    encoder_learning_rate=0.0,
    warmup_steps=1000,
    weight_decay=0.01,
    gradient_clip=1.0,
    ema_decay=0.9999,
    seed=0,
    checkpoint_seconds=120.0,
)
SENTENCES = 15_000  # that a cell on SST samples: 5 seeds of 1,000, for each label and for none


def check(compute: Compute, shape: Shape, config: Any, rounds: int) -> dict[str, Any]:
    """Compare each latent space with the CPU, and time the denoiser of this shape."""
    steps, host = _random_steps(compute, shape, config), torch.device("cpu")
    spaces: dict[str, Callable[[torch.device], Tensor]] = {
        "tokens": partial(_denoised_vectors, ThesisDenoiser, shape),
        "sentence": partial(_denoised_vectors, VectorDenoiser, SENTENCE),
        "words": _denoised_words,
    }
    differences = {
        latent: (denoise(compute.device).cpu() - denoise(host)).abs().max().item()
        for latent, denoise in spaces.items()
    }
    training, sampling = time_training(steps, rounds), time_sampling(steps, 1000, rounds)
    sampled = SENTENCES * SAMPLING_STEPS
    return {
        "agrees_with_the_cpu": all(own < TOLERANCE for own in differences.values()),
        "largest_differences": differences,
        "cell_hours": {
            side: (config.steps * own["median"] + sampled * sampling["seconds"][side]["median"])
            / 3600
            for side, own in training["seconds"].items()
        },
        "training_step": training,
        "sampling_step_per_sentence": sampling,
        "peak_memory": peak_memory(compute),
        "provenance": provenance(compute),
    }


def summary(record: Mapping[str, Any]) -> str:
    agrees = "agrees" if record["agrees_with_the_cpu"] else "DOES NOT AGREE"
    hardware, step = record["provenance"]["hardware"], record["training_step"]
    largest = ", ".join(f"{k} {own:.1e}" for k, own in record["largest_differences"].items())
    lines = [f"{hardware} {agrees} with the CPU. The largest differences are: {largest}."]
    for side, hours in record["cell_hours"].items():
        name = "Published procedure" if side == "baseline" else f"Ours, {side}"
        seconds, memory = step["seconds"][side]["median"], step["working_memory_gb"][side]
        lines.append(
            f"{name}: {seconds:.3g} s and {memory:.1f} GB a training step; {hours:.1f} hours to "
            "train and sample a cell, before decoding and scoring."
        )
    return "\n".join([*lines, f"Peak memory, GB: {record['peak_memory']}"])


def _random_steps(compute: Compute, shape: Shape, config: Any) -> Steps:
    device, random = compute.device, np.random.default_rng(0)
    lengths = random.gamma(4.5, 5.3, 8544).astype(int).clip(3, shape.max_length)  # about SST's
    labels = random.integers(shape.classes, size=len(lengths))
    with seeded(0, device):
        diffusion = Diffusion(ThesisDenoiser(shape), alphas(linear), shape.classes)
        sizes = {"encoder_layers": 6, "decoder_layers": 0, "encoder_attention_heads": 12}
        bart = BartConfig(
            d_model=shape.width, encoder_ffn_dim=4 * shape.width, vocab_size=99, **sizes
        )
        encoder = (
            BartModel(bart).get_encoder().to(device).eval().requires_grad_(False)
        )  # BART-base's
        cached = torch.randn(config.batch_size, shape.max_length, shape.width).half()
    randomise(diffusion.denoiser)

    def encode_padded(rows: Rows) -> tuple[Tensor, Tensor]:
        mask = (torch.arange(shape.max_length) < torch.from_numpy(lengths[rows, None])).to(device)
        return encoder(mask.long(), mask.long()).last_hidden_state, mask

    def read(rows: Rows) -> tuple[Tensor, Tensor]:
        mask = length_mask(lengths[rows])
        return cached[: len(rows), : mask.shape[1]].contiguous(), mask

    normaliser = Normaliser(torch.zeros(shape.width), torch.ones(())).to(device)
    latents: Any = SimpleNamespace(lengths=lengths, read=read)
    baseline = PublishedProcedure(diffusion, config, device)
    loader = DataLoader(latents, labels, normaliser, compute)
    return Steps(baseline, config, loader, shape.width, shape.max_length, encode_padded)


def _denoised_vectors(
    design: Callable[[Shape], nn.Module], shape: Shape, device: torch.device
) -> Tensor:
    """Take a backward pass, and then sample latents from noise that is the same on any device."""
    with seeded(0, device):
        randomise(denoiser := design(shape).eval())
        mask = length_mask(np.minimum([9, 4], shape.max_length))
        z = torch.randn(*mask.shape, shape.width)
    diffusion = Diffusion(denoiser.to(device), alphas(linear), shape.classes)
    batch = Batch(z.to(device), mask.to(device), torch.tensor([0, 1]).to(device))
    diffusion_loss(diffusion, batch, "l2", 0.1, False).mean().backward()
    estimate_x = estimator(diffusion, batch.mask, label=0, guidance=2)
    return (
        sample(ddim, estimate_x, batch.x.clone, diffusion.alpha, [900, 500]) * batch.mask[..., None]
    )


def _denoised_words(device: torch.device) -> Tensor:
    """Take a backward pass, and then sample some free words. Returns the logits that follow."""
    size, width = 3000, 32
    with seeded(0, device):
        backbone = word_diffusion.CompactBackbone(WORDS, torch.randn(size, WORDS.dim))
        log_prior = torch.randn(size).log_softmax(0)
        randomise(
            denoiser := word_diffusion.WordDenoiser(backbone, torch.randn(size, width), log_prior)
        )
        ids, noise = torch.randint(size, (2, 9)), torch.randn(9, 2 * width + 1).to(device)
    mask, labels, denoiser = length_mask([9, 9]), torch.tensor([0, 1]), denoiser.eval().to(device)
    word_diffusion.word_loss(denoiser, alphas(linear), ids, mask, labels).mean().backward()
    ids.view(-1)[::2] = word_diffusion.FREE
    sentences = word_diffusion.Sentences.on(device, ids, mask, labels)
    vectors, none = denoiser.vectors, torch.zeros(1, size).to(device)
    *_, (y, _) = word_diffusion.sample_words(
        denoiser, sentences, vectors, none, [0.1, 0.3], noise.clone, 0.3, lambda x, _: x.argmax(1)
    )
    return denoiser(sentences, y @ vectors.T).detach()


def main() -> None:
    parser = argparse.ArgumentParser(description="Check and time a GPU at the thesis's size.")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, mps or cpu")
    parser.add_argument(
        "--record", default="results/gpu.json", type=Path, help="where it is written"
    )
    arguments = parser.parse_args()
    try:
        compute = Compute.choose(arguments.device, "auto")
        storage.ensure_writable(arguments.record.parent, "--record")
        with compute.explaining_memory():
            record = check(compute, THESIS, SETTINGS, rounds=3)
    except (InputError, RunError) as error:
        sys.exit(str(error))
    storage.write_record(arguments.record, record)
    sys.stdout.write(f"{summary(record)}\nRecord: {arguments.record}\n")
    sys.exit(not record["agrees_with_the_cpu"])


if __name__ == "__main__":
    main()

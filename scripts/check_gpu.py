"""A first minute on a GPU: python -m scripts.check_gpu

It checks that the device agrees with the CPU, times the thesis's (512, 10) denoiser beside the
published procedure, and says how long a cell would take. It needs torch, transformers and
safetensors, and downloads nothing: the weights and sentences are random, at the real sizes.
"""

import argparse
import copy
import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import BartConfig, BartModel

from ldlm_core.denoisers import Shape, ThesisDenoiser
from ldlm_core.diffusion import Diffusion, alphas, linear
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
    steps = _random_steps(compute, shape, config)
    difference = _difference_from_the_cpu(steps)
    training, sampling = time_training(steps, rounds), time_sampling(steps, 1000, rounds)
    sampled = SENTENCES * SAMPLING_STEPS
    return {
        "agrees_with_the_cpu": difference < TOLERANCE,
        "largest_difference": difference,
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
    lines = [f"{hardware} {agrees} with the CPU, to {record['largest_difference']:.1e}."]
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


@torch.no_grad()
def _difference_from_the_cpu(steps: Steps) -> float:
    z = torch.randn(2, 9, steps.width, generator=torch.Generator().manual_seed(0))
    inputs = z, torch.tensor([5, 900]), length_mask([9, 4]), torch.tensor([0, 2]), z
    expected = copy.deepcopy(steps.baseline.diffusion.denoiser).eval()(*inputs)
    found = steps.baseline.average(*(tensor.to(steps.compute.device) for tensor in inputs))
    return (found.cpu() - expected).abs().max().item()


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

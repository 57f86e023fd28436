"""A first few minutes on a GPU: python -m scripts.check_gpu

For each kind of model, it takes a training step and checks that the device agrees with the CPU. It
then times the thesis's (512, 10) denoiser beside the published procedure, and says how long a cell
would take. On CUDA it also compares replayed steps with eager ones. It needs only what
`ldlm_core.models` does, and downloads nothing: the weights and sentences are random, at the real
sizes.
"""

import argparse
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ldlm_core import storage
from ldlm_core.errors import InputError, RunError
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.device import Compute
from ldlm_core.models.diffusion import ddim, sample
from ldlm_core.models.examples import Examples
from ldlm_core.models.files import write_record
from ldlm_core.models.flow import FlowLM
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.sentence.model import SentenceDiffusionLM
from ldlm_core.models.training import Recipe
from ldlm_core.models.weights import stored_tensors
from ldlm_core.models.words.diffusion import pseudo_likelihood
from ldlm_core.models.words.model import WordDiffusionLM
from ldlm_core.study.provenance import peak_memory, provenance
from notebooks.helpers.benchmark.published_procedure import SAMPLING_STEPS
from notebooks.helpers.benchmark.steps import Steps, randomise, time_sampling, time_training
from scripts import check_graphs
from scripts.check_graphs import Trial
from scripts.stand_ins import Sizes, random_examples, save_models

TOLERANCE = 1e-3  # in fp32, on latents of unit variance
SENTENCES = 15_000  # that a cell on SST samples: 5 seeds of 1,000, for each label and for none


def check(
    compute: Compute, sizes: Sizes, recipe: Recipe, rounds: int, trial: Trial, **denoiser: int
) -> dict[str, Any]:
    """Compare each kind of model with the CPU, and time the thesis's, of any `dim` and `layers`."""
    examples = random_examples(sizes)
    with tempfile.TemporaryDirectory() as folder:
        models = _models(save_models(Path(folder), sizes), examples, compute, denoiser)
        differences = {kind: _difference_from_cpu(own, examples) for kind, own in models.items()}
        steps = _steps(models["tokens"], examples, compute, recipe)
        training, sampling = time_training(steps, rounds), time_sampling(steps, 1000, rounds)
        peak, graphs = peak_memory(compute), {}
        if compute.device.type == "cuda":
            graphs = check_graphs.check_graphs(models, examples, compute, recipe, rounds, trial)
    sampled = SENTENCES * SAMPLING_STEPS
    return {
        "agrees_with_the_cpu": all(own < TOLERANCE for own in differences.values()),
        "largest_differences": differences,
        "cell_hours": {
            side: (recipe.steps * own["median"] + sampled * sampling["seconds"][side]["median"])
            / 3600
            for side, own in training["seconds"].items()
        },
        "training_step": training,
        "sampling_step_per_sentence": sampling,
        "cuda_graphs": graphs,
        "peak_memory": peak,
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
    if record["cuda_graphs"]:
        lines += check_graphs.summary(record["cuda_graphs"])
    return "\n".join([*lines, f"Peak memory, GB: {record['peak_memory']}"])


def _models(
    folders: Mapping[str, Path], examples: Examples, compute: Compute, denoiser: Mapping[str, Any]
) -> dict[str, Any]:
    """Make a model of each kind on the device, in fp32 and with random weights."""
    texts, labels = examples.texts, examples.labels
    shared: dict[str, Any] = {"labels": labels, "device": str(compute.device), "precision": "fp32"}
    writing: dict[str, Any] = {"writer": folders["gpt2"], "writer_steps": 2, "vector_size": 32}
    models = {
        "tokens": LatentDiffusionLM.from_encoder(folders["bart"], texts, **shared, **denoiser),
        "flow": FlowLM.from_encoder(folders["bert"], texts, **shared),
        "sentence": SentenceDiffusionLM.from_encoder(folders["bert"], texts, **shared, **writing),
        "words": WordDiffusionLM.from_encoder(folders["bert"], texts, **shared),
    }
    for model in models.values():
        randomise(model.denoiser)
    return models


def _on(compute: Compute, model: Any) -> Any:
    """Copy a model to another device or precision."""
    return type(model).build(replace(model.parts, compute=compute), stored_tensors(model))


def _difference_from_cpu(model: DiffusionLM, examples: Examples) -> float:
    """Take a backward pass, and compare what the denoiser makes of the same sentences."""

    def denoised(own: Any) -> Tensor:
        batch = own.encode(*examples.subset(4)[:2])
        own.loss(batch).backward()
        own.zero_grad()
        with own.inference():
            if isinstance(own, WordDiffusionLM):
                return pseudo_likelihood(
                    own.denoiser, batch.ids.cpu(), batch.mask.cpu(), batch.labels.cpu()
                )
            estimate_x = own.estimator(batch.mask, own.request(label=own.labels[0], guidance=2))
            x = sample(ddim, estimate_x, batch.x.clone, own.exact_alpha, steps=2)
        return x[batch.mask].cpu()

    return (denoised(model) - denoised(_on(Compute.choose("cpu"), model))).abs().max().item()


def _steps(model: LatentDiffusionLM, examples: Examples, compute: Compute, recipe: Recipe) -> Steps:
    models = {"fp32": model, compute.precision: _on(compute, model)}
    return Steps(models, recipe, model.dataset(examples).on(compute), model.autoencoder)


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
            record = check(compute, Sizes(), Recipe(), rounds=3, trial=Trial())
    except (InputError, RunError) as error:
        sys.exit(str(error))
    write_record(arguments.record, record)
    sys.stdout.write(f"{summary(record)}\nRecord: {arguments.record}\n")
    agrees = record["agrees_with_the_cpu"] and record["cuda_graphs"].get("agrees_with_eager", True)
    sys.exit(not agrees)


if __name__ == "__main__":
    main()

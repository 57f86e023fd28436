"""Estimate what a grid's cells of the thesis's size will cost, from the project's measurements."""

import json
from collections.abc import Collection
from typing import Any

from ldlm_core.study.config import Config
from ldlm_core.study.grid import DATA
from ldlm_core.study.grid.plan import missing_downloads

_WIDEST = 768  # of the latents, among the encoders that have short names
# A run keeps 4 bytes for each parameter. Its checkpoint also has the average and two moments.
_KEPT_BYTES, _CHECKPOINT_BYTES, _LATENT_BYTES = 4, 16, 2


def describe_costs(configs: Collection[Config]) -> list[str]:
    """Describe the downloads that cells lack, and their hours, memory and disk where measured."""
    measured = json.loads((DATA / "costs.json").read_text("utf-8"))
    lines = _downloads(configs, measured["download_gb"])
    own = [c for c in configs if _is_as_measured(c) and c.dataset in measured["corpora"]]
    if not own:
        return lines
    hours = [_seconds(config, measured) / 3600 for config in own]
    lines += [
        f"For the {len(own)} cells of the thesis's kind that are still to run:",
        f"  Time: about {sum(hours):.3g} hours on one {measured['hardware']}, and {max(hours):.2g} "
        "for the longest. That is scaled from timed eager steps, and leaves out LoRA and scoring.",
        f"  Memory: {measured['device_gb']:.0f} GB of GPU memory sufficed for a "
        f"{measured['dim']}×{measured['layers']} denoiser.",
        f"  Disk: about {_disk_bytes(own, measured) / 1e9:.0f} GB of weights and cached latents.",
    ]
    return lines


def _is_as_measured(config: Config) -> bool:
    kind = config.preset, config.latent, config.denoiser, config.model, config.batch_size
    return kind == ("thesis", "tokens", "thesis", "auto", 64)


def _downloads(configs: Collection[Config], sizes: dict[str, float]) -> list[str]:
    names = {name for config in configs for _, name in missing_downloads(config)}
    parts = [f"{name} ({sizes[name]:.1f} GB)" if name in sizes else name for name in sorted(names)]
    return [f"Downloads: {', '.join(parts)}."] if parts else []


def _seconds(config: Config, measured: dict[str, Any]) -> float:
    """Scale the measured times by depth. On that GPU, a denoiser's width made no difference."""
    sizes, labels = config.sample_sizes(), measured["corpora"][config.dataset]["labels"]
    sentences = config.samples * len(sizes.seeds())
    if config.class_conditioning:
        sentences += labels * sizes.per_seed(labelled=True) * len(sizes.seeds(labelled=True))
    training = config.steps * measured["training_step_seconds"]
    sampling = sentences * config.sampling_steps * measured["sentence_step_seconds"]
    return (training + sampling) * config.layers / measured["layers"]


def _disk_bytes(configs: Collection[Config], measured: dict[str, Any]) -> float:
    per_unit = measured["parameters"] / (measured["dim"] ** 2 * measured["layers"])
    parameters = [per_unit * config.dim**2 * config.layers for config in configs]
    # Cells share a frozen encoder's latents, and one that adapts its encoder adds its own.
    corpora = [dataset for dataset, _ in {(config.dataset, config.encoder) for config in configs}]
    corpora += [config.dataset for config in configs if config.adapts_encoder]
    tokens = measured["mean_length"] * sum(measured["corpora"][k]["sentences"] for k in corpora)
    weights = _KEPT_BYTES * sum(parameters) + _CHECKPOINT_BYTES * max(parameters)
    return weights + _LATENT_BYTES * _WIDEST * tokens

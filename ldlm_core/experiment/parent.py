"""The run that another starts from. It is only ever read."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ldlm_core.config import Config
from ldlm_core.errors import InputError
from ldlm_core.experiment import records
from ldlm_core.experiment.run import Run, load_run
from ldlm_core.experiment.weights import denoiser_weights, read_weights
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import log

_SHAPING = ("latent", "denoiser", "dim", "layers", "max_length", "self_conditioning")


@dataclass(frozen=True)
class Parent:
    run: Run
    key: str  # of its weights, so that it holds for a folder that was moved or renamed

    @classmethod
    def find(cls, config: Config, encoder_revision: str) -> "Parent":
        try:
            run = load_run(Path(config.init_from), device="cpu")
        except InputError as error:
            raise InputError(f"init_from can't be used. {error}") from None
        theirs = run.config
        misfits = [
            f"{name}={getattr(theirs, name)!r}, not {getattr(config, name)!r}"
            for name in _SHAPING
            if getattr(theirs, name) != getattr(config, name)
        ]
        if storage.read_record(run.path / records.CONFIG)["encoder_revision"] != encoder_revision:
            misfits.append(f"encoder={theirs.encoder!r}, as it was then")
        if misfits:
            raise InputError(
                f"init_from doesn't fit: {run.path.name} has {'; '.join(misfits)}. Give this run "
                "the same."
            )
        if theirs.has_writer:
            raise InputError(
                "init_from can't be used with latent='sentence': each corpus has its own "
                "projection, so a denoiser doesn't carry over. Leave it out."
            )
        if theirs.adapts_encoder:
            raise InputError(
                f"init_from doesn't fit: {run.path.name} learnt an adapted encoder's latents. "
                "Start from a run without lora or unfreeze_layers."
            )
        return cls(run, storage.key_of(storage.file_digest(run.path / records.WEIGHTS)))

    def start(self, denoiser: nn.Module, labels: tuple[str, ...]) -> None:
        """Give `denoiser` the parent's averaged weights."""
        weights, fresh = denoiser_weights(read_weights(self.run.path)[0]), denoiser.state_dict()
        if tuple(self.run.labels) != labels:
            log.warning("init_from has other labels, so the labels' embeddings start afresh.")
            weights = {name: tensor for name, tensor in weights.items() if "label" not in name}
            weights |= {name: tensor for name, tensor in fresh.items() if "label" in name}
        try:
            denoiser.load_state_dict(weights)
        except RuntimeError as error:  # a user's own design, which has been edited since
            raise InputError(f"init_from doesn't fit: {' '.join(str(error).split())}") from None

"""Tell from its log whether a training failed. This needs no torch, so records can be judged."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

_COLLAPSE_FRACTION = 0.5  # of the frozen encoder's latent spread, or of its exact reconstructions
_MIN_RECONSTRUCTIONS = 0.25  # a model that reconstructs fewer sentences, like T5, has none to lose
_DIVERGENCE_MARGIN = 1.01
_SETBACK_MARGIN = 1.1  # a model that starts well, as from `init_from`, may overfit a little


def failure_in(history: Sequence[Mapping[str, Any]]) -> str | None:
    """Return "collapsed" or "diverged" for the log of a training that failed, and else None.

    It has diverged if it ends worse than a denoiser that ignores its input, or than it began.
    """
    probes, last = [entry for entry in history if "latent_spread" in entry], history[-1]
    if probes and has_collapsed(probes[-1]):
        return "collapsed"
    trivial, initial = (last.get(name, math.inf) for name in ("trivial_loss", "initial_loss"))
    limit = min(_DIVERGENCE_MARGIN * trivial, _SETBACK_MARGIN * initial)
    return "diverged" if last.get("validation_loss", 0) > limit else None


def has_collapsed(entry: Mapping[str, Any]) -> bool:
    """Return whether a log entry shows that an adapting encoder's latent space has collapsed."""
    before, after = entry["frozen_round_trip"], entry["round_trip"]
    stopped_reconstructing = before >= _MIN_RECONSTRUCTIONS and after < _COLLAPSE_FRACTION * before
    return stopped_reconstructing or entry["latent_spread"] < _COLLAPSE_FRACTION

"""All that a model is constructed from, whether by `from_encoder`, from a folder or by a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ldlm_core.models.cache import Cache
from ldlm_core.models.device import Compute
from ldlm_core.models.finetune import Updates
from ldlm_core.models.pretrained import Pretrained


@dataclass(frozen=True)
class Parts:
    """A model is constructed from these parts."""

    settings: Any  # an instance of the model's `settings_class`
    pretrained: Mapping[str, Pretrained]  # by role: the encoder, and any writer
    compute: Compute
    labels: tuple[str, ...] = ()
    paired: bool = False  # whether each sentence is written for a source text
    spaced_marks: Sequence[str] = ()  # the punctuation that decoded text keeps a space before
    source_phrases: Mapping[str, str] = field(default_factory=dict)  # see `pairs.shortened`
    updates: Updates = field(default_factory=dict)  # what the latent space has learnt
    cache: Cache = field(default_factory=Cache)
    seed: int = 0  # of the initial weights

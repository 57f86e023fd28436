"""What a notebook's user asks the trained model to write. None of it changes the run."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ldlm_core import editing
from ldlm_core.conditions import SHORTEST, condition_for, require_length
from ldlm_core.config import explain
from ldlm_core.errors import InputError, require_share
from ldlm_core.experiment import Experiment
from ldlm_core.runs import Options, Run


class Request(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    sentences: int = Field(5, ge=2, description="Sentences to show for each request below")
    label: str | None = Field(None, description="Write, fill in or rewrite with this label")
    level: float | None = Field(
        None, description="Or between two labels: 0 the first, 1 the second"
    )
    length: int | None = Field(None, description="Exact latent length, in tokens")
    template: str | None = Field(None, description="A sentence to fill in, with ___ for each gap")
    rewrite: str | None = Field(None, description="A sentence to rewrite")
    interpolate_from: str | None = Field(None, description="A sentence to interpolate from")
    interpolate_to: str | None = Field(None, description="The sentence to interpolate to")
    strength: float = Field(editing.STRENGTH, description="Of rewriting and interpolation, 0 to 1")

    @classmethod
    def checked(cls, parameters: Mapping[str, Any], experiment: Experiment) -> Self:
        """From a notebook's parameters. A bad request is refused now, not after the training."""
        try:
            request = cls(
                **{name: value for name, value in parameters.items() if value is not None}
            )
        except ValidationError as error:
            raise InputError(explain(error)) from None
        request._check(experiment)
        return request

    def answers(self, run: Run) -> pd.DataFrame:
        """Empty if nothing was asked."""
        n, seed = self.sentences, run.config.sampling_seed
        options, written = Options(label=self.label, level=self.level), {}
        if self.template is not None:
            written["Filled in"] = run.infill(
                self.template, n, length=self.length, seed=seed, **options
            )
        if self.rewrite is not None:
            written["Rewritten"] = run.rewrite(
                self.rewrite, n, strength=self.strength, seed=seed, **options
            )
        if self.interpolate_from is not None and self.interpolate_to is not None:
            ends = self.interpolate_from, self.interpolate_to
            written["Interpolated"] = run.interpolate(
                *ends, n, strength=self.strength, seed=seed, **options
            )
        if not written and (self.label, self.level, self.length) != (None, None, None):
            written["Written"] = run.generate(n, length=self.length, seed=seed, **options)
        rows = [(kind, text) for kind, texts in written.items() for text in texts]
        return pd.DataFrame(rows, columns=["Request", "Text"])

    def _check(self, experiment: Experiment) -> None:
        condition_for(experiment.labels, self.label, self.level, experiment.config.guidance)
        require_share("strength", self.strength)
        if (self.interpolate_from is None) != (self.interpolate_to is None):
            raise InputError("Give both interpolate_from and interpolate_to, or neither.")
        for name in ("rewrite", "interpolate_from", "interpolate_to"):
            if (text := getattr(self, name)) is not None:
                editing.sentence_tokens(experiment.autoencoder, name, text)
        least = SHORTEST
        if self.template is not None:
            least = editing.shortest(editing.template_pieces(experiment.autoencoder, self.template))
        if self.length is not None:
            require_length(self.length, least, experiment.config.max_length)

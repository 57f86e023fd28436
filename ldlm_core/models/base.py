"""What the three models share: how they are built, saved and loaded, and asked for text.

The method itself, with its loss and its sampler, is in `latent_diffusion.py`.
"""

import copy
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError, require_count, require_fraction
from ldlm_core.models import saving
from ldlm_core.models.batching import Rows, batches_by_length, length_mask, padded, unpad
from ldlm_core.models.checks import (
    SPELLING_SENTENCES,
    checked_labels,
    class_of,
    one_sentence,
    ordered_labels,
    phrases,
    readable_text,
    readable_texts,
    require_phrases,
    require_spelling,
    without,
)
from ldlm_core.models.decoding import UNCONSTRAINED
from ldlm_core.models.device import Compute, send
from ldlm_core.models.diffusion import Batch
from ldlm_core.models.examples import Dataset, Examples
from ldlm_core.models.finetune import Updates, under
from ldlm_core.models.lengths import Lengths
from ldlm_core.models.parts import Parts
from ldlm_core.models.pretrained import find_model, find_saved_model
from ldlm_core.models.progress import log
from ldlm_core.models.request import Generated, Request, Step
from ldlm_core.models.seeds import MOST_SENTENCES, seeded, sentence_seeds
from ldlm_core.models.settings import ModelSettings, require_known
from ldlm_core.models.text import find_spaced_marks
from ldlm_core.models.weights import UPDATES, load_tensors, stored_tensors

FOR_NEW_TEXT = ("prompt", "keywords", "length", "callback")  # options that an edit can't obey
STRENGTH = 0.5  # how much an edit changes, unless a call says


class DiffusionLM(nn.Module, ABC):
    """A diffusion language model takes text in and gives text out.

    Sentence i of a seed has its own length and noise, whatever else is generated with it.
    """

    latent: ClassVar[str]  # the name of its latent space
    settings_class: ClassVar[type[ModelSettings]]
    other_models: ClassVar[Mapping[str, str]] = {}  # the defaults of any beside the encoder
    min_length: ClassVar[int] = 1  # of a latent

    denoiser: nn.Module
    width: int  # of each vector in a latent

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.parts, self.settings, self.labels = parts, parts.settings, parts.labels
        self.lengths = Lengths(self.min_length, self.max_length)
        self.replayed_calls = 0  # of the denoiser in sampling, as a CUDA graph

    # Building, saving and loading

    @classmethod
    def from_encoder(
        cls,
        encoder: str | PathLike[str],
        texts: Sequence[str],
        *,
        labels: Sequence[Any] | None = None,
        sources: Sequence[str] | None = None,
        seed: int = 0,
        device: str = "auto",
        precision: str = "auto",
        batch_tokens: int = 0,
        cuda_graphs: bool = False,
        **settings: Any,
    ) -> Self:
        """Make an untrained model on a pretrained encoder, and fit its latent space to the texts.

        `encoder` is a Hub id, a folder or a short name. With `labels` the model can be asked for
        one, and with `sources` it writes a target for a source. `settings.py` has the rest.
        """
        examples = Examples(texts, labels, sources).checked()
        names = {"encoder": encoder} | {k: settings.pop(k, v) for k, v in cls.other_models.items()}
        own = cls.settings_class.given(settings)
        pretrained = {role: find_model(role, os.fspath(name)) for role, name in names.items()}
        parts = Parts(
            own,
            pretrained,
            Compute.choose(device, precision, batch_tokens, cuda_graphs),
            labels=tuple(sorted(set(examples.labels or ()))),
            paired=sources is not None,
            spaced_marks=find_spaced_marks(examples.texts),
            seed=seed,
        )
        model = cls.build(parts)
        require_spelling(model, examples.subset(SPELLING_SENTENCES).texts)
        model.prepare(examples)
        return model

    @classmethod
    def from_pretrained(
        cls,
        path: str | PathLike[str],
        *,
        revision: str | None = None,
        device: str = "auto",
        precision: str | None = None,
        batch_tokens: int = 0,
        cuda_graphs: bool = False,
        **settings: Any,
    ) -> Self:
        """Load a saved model or an export, from its folder or its Hub id. No code is imported.

        `settings` replace the saved ones. A denoiser, schedule or sampler of your own is given so.
        """
        folder = find_saved_model(path, revision)
        record, tensors = saving.read_model(folder)
        saving.require_loadable(folder, record, cls)
        require_known(settings, [own.name for own in fields(cls.settings_class)])
        own = cls.settings_class.among(record["config"] | settings)
        precision = precision or record["config"]["precision"]
        parts = Parts(
            own,
            {role: find_model(role, str(folder / role)) for role in cls.needs_to_generate(own)},
            Compute.choose(device, precision, batch_tokens, cuda_graphs),
            labels=tuple(record["labels"]),
            paired=record["paired"],
            spaced_marks=record["spaced_marks"],
            source_phrases=record.get("source_phrases", {}),
        )
        return cls.build(parts, tensors)

    @classmethod
    def build(cls, parts: Parts, tensors: Mapping[str, Tensor] | None = None) -> Self:
        """Construct the model on its device: untrained, or else from its `stored_tensors`."""
        updates = {**parts.updates, **under(UPDATES, tensors or {})}
        with seeded(parts.seed, parts.compute.device):
            model = cls(replace(parts, updates=updates))
        if tensors:
            load_tensors(model.eval(), tensors)
        return parts.compute.place(model)

    @classmethod
    @abstractmethod
    def require_suitable(cls, parts: Parts) -> None:
        """Refuse pretrained models that don't suit the settings, without loading their weights."""

    @classmethod
    def needs_to_generate(cls, settings: Any) -> list[str]:
        """Name the pretrained models that a trained model needs."""
        return ["encoder", *cls.other_models]

    def save_pretrained(self, folder: str | PathLike[str]) -> Path:
        """Save the model to a new folder, which `from_pretrained` opens on any machine."""
        with saving.new_folder(target := Path(folder).expanduser().absolute()) as draft:
            saving.write_model(self, draft)
        return target

    def update(self, updates: Updates) -> None:
        """Take on what the latent space has learnt, such as adapters for the encoder."""
        on_host = {name: tensor.detach().cpu() for name, tensor in updates.items()}
        self.parts = replace(self.parts, updates={**self.parts.updates, **on_host})

    # Where it computes

    @property
    def device(self) -> torch.device:
        """Return the device that the model is on."""
        return self.lengths.counts.device

    @property
    def compute(self) -> Compute:
        """Return the device, the precision and the size of micro-batches."""
        return replace(self.parts.compute, device=self.device)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Switch off dropout and gradients, and give the denoiser the model's precision."""
        was_training, denoiser, dtype = self.training, self.denoiser, self.compute.dtype
        # The weights that train stay in fp32. Only a denoiser that says so can follow a cast.
        if getattr(denoiser, "casts_inputs", False) and next(denoiser.parameters()).dtype != dtype:
            self.denoiser = copy.deepcopy(denoiser).to(dtype)
        self.eval()
        try:
            with torch.no_grad(), self.compute.explaining_memory():
                yield
        finally:
            self.denoiser = denoiser
            self.train(was_training)

    # Text to latents and back

    @property
    def null_class(self) -> int:
        """Return the class that stands for "no label". The labels are 0 … null_class − 1."""
        return len(self.labels)

    @property
    def max_length(self) -> int:
        """Return the most vectors in a latent."""
        return self.settings.max_length

    @abstractmethod
    def prepare(self, examples: Examples, validation: Examples | None = None) -> dict[str, Any]:
        """Fit all that comes before the denoiser, such as the normaliser. Returns any notes."""

    @abstractmethod
    def dataset(self, examples: Examples) -> Dataset:
        """Encode many examples once, for training."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Batch:
        """Encode texts as a batch."""

    @abstractmethod
    def decode(self, x: Tensor, mask: Tensor, request: Request | None = None) -> list[str]:
        """Write the text of each normalised latent in x [batch, length, width]."""

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """Return the training loss of a batch."""

    @abstractmethod
    def token_counts(self, texts: Sequence[str]) -> Rows:
        """Count each text's tokens, before any truncation, as `max_length` counts them."""

    @abstractmethod
    def as_tokenized(self, texts: Sequence[str]) -> list[str]:
        """Return each text as it is after tokenising, which drops what the vocabulary lacks."""

    def token_limits(self, text: str) -> list[tuple[int, int]]:
        """Pair each count of a text's tokens with the most that the model can read."""
        return [(int(self.token_counts([text])[0]), self.settings.max_length)]

    def latent_lengths(self, texts: Sequence[str]) -> Rows:
        """Return the length of each text's latent."""
        return self.token_counts(texts).clip(max=self.max_length)

    def classes(self, labels: Sequence[Any] | None, count: int) -> Rows:
        """Number each of `count` sentences' class. Without labels, all have the null class."""
        if labels is None:
            return np.full(count, self.null_class)
        names = checked_labels(labels, count)
        numbers = {name: class_of(self.labels, name) for name in set(names)}
        return np.array([numbers[name] for name in names], np.int64)

    def encode_each(self, texts: Sequence[str]) -> list[Tensor]:
        """Return each text's normalised latent, [length, width], on the CPU."""
        latents, lengths = dict[int, Tensor](), self.latent_lengths(texts)
        for rows in batches_by_length(lengths, self.compute.batch_tokens):
            own = unpad(self.encode([texts[row] for row in rows]).x, lengths[rows])
            latents.update(zip(rows.tolist(), own, strict=True))
        return [latents[row] for row in range(len(texts))]

    def decode_each(self, latents: Sequence[Tensor], request: Request) -> list[str]:
        """Decode normalised latents, each [length, width], for a request with a seed for each."""
        request = replace(request, rows=range(len(latents)), lengths=list(map(len, latents)))
        return self.write(request, lambda own, mask: padded(latents, own.rows).to(self.device))

    def reconstruct(self, texts: Sequence[str]) -> list[str]:
        """Encode the texts, and decode their latents greedily."""
        request = Request(self.settings, UNCONSTRAINED).for_seeds([0] * len(texts))
        return self.decode_each(self.encode_each(texts), request)

    def write(self, request: Request, latents: Callable[[Request, Tensor], Tensor]) -> list[str]:
        """Decode `latents(request, mask)` a batch at a time, so that memory doesn't grow with n."""
        texts: dict[int, str] = {}
        with self.inference():
            for rows in batches_by_length(request.lengths, self.compute.batch_tokens):
                own = request.only(rows)
                mask = send(length_mask(own.lengths), self.device)
                written = self.decode(latents(own, mask), mask, own)
                texts.update(zip(rows.tolist(), written, strict=True))
                if request.on_batch:
                    request.on_batch(len(rows))
        return [texts[row] for row in range(len(texts))]

    # Asking for text

    def generate(self, n: int = 1, *, seed: int = 0, **options: Any) -> list[str]:
        """Generate n sentences. `request` lists the options, such as a label or a prompt."""
        return self.draw(n, seed, self.request(**without(["keep"], options))).texts

    def rewrite(
        self,
        text: str | Iterable[str],
        n: int = 1,
        *,
        strength: float = STRENGTH,
        seed: int = 0,
        label: Any = None,
        **options: Any,
    ) -> list[str]:
        """Write n variations of a sentence, or of each in a list. More `strength` changes more.

        A list of sentences may have a list as its `label`.
        """
        require_fraction("strength", strength)
        require_count("n", n, most=MOST_SENTENCES)
        given = readable_texts(self, "text", text)
        labels = _label_of_each(label, len(given))
        requests = {
            own: self.request(label=own, **without(FOR_NEW_TEXT, options)) for own in labels
        }
        require_phrases(given, requests[labels[0]].keep)
        self.require_editable(given, strength)
        seeds, written = sentence_seeds(seed, n * len(given)), dict[int, str]()
        for own, request in requests.items():
            rows = [row for row in range(len(seeds)) if labels[row // n] == own]
            texts, request = (
                [given[row // n] for row in rows],
                request.for_seeds([seeds[row] for row in rows]),
            )
            written.update(zip(rows, self.vary(texts, request, strength), strict=True))
        edits = [written[row] for row in range(len(seeds))]
        each = [own for own in labels for _ in range(n)]
        if failed := self.obeys(edits, label=each, guides=options.get("guides")).count(False):
            log.warning(f"{failed:,} of {len(edits):,} edits fail their label or a guide.")
        return edits

    def obeys(
        self, texts: Sequence[str], *, label: Any = None, guides: Any = None
    ) -> list[bool | None]:
        """Say whether each text has its label and obeys the guides, by the model's own classifiers.

        `label` may be a list. The answer is None where the model has no classifier for either.
        """
        texts = [texts] if isinstance(texts, str) else list(texts)
        labels, found = _label_of_each(label, len(texts)), dict[int, bool]()
        for own in dict.fromkeys(labels):
            rows = [row for row, other in enumerate(labels) if other == own]
            request = self.request(label=own, **({"guides": guides} if guides else {}))
            verdicts = self.verdicts([texts[row] for row in rows], request)
            found.update(zip(rows, map(all, zip(*verdicts, strict=True)), strict=False))
        return [found.get(row) for row in range(len(texts))]

    def interpolate(
        self,
        start: str,
        end: str,
        n: int = 5,
        *,
        strength: float = STRENGTH,
        seed: int = 0,
        **options: Any,
    ) -> list[str]:
        """Write n sentences at even steps from `start` to `end`, both included.

        A blend is no real sentence, so it is rewritten: at `strength` half way, less near the ends.
        """
        require_fraction("strength", strength)
        require_count("n", n, least=2, most=MOST_SENTENCES)
        ends = [readable_text(self, "start", start), readable_text(self, "end", end)]
        request = self.request(**without((*FOR_NEW_TEXT, "keep"), options))
        request = request.for_seeds(sentence_seeds(seed, 1))
        between = [
            self.blend(ends, weight, request, strength * math.sqrt(4 * weight * (1 - weight)))
            for weight in np.linspace(0, 1, n)[1:-1].tolist()
        ]
        first, last = self.vary(ends, request.for_seeds(sentence_seeds(seed, 2)), 0)
        return [first, *between, last]

    def trajectory(self, *, seed: int = 0, **options: Any) -> list[str]:
        """Show the seed's first sentence coming out of noise, by decoding each step's estimate."""
        steps = list[Step]()
        request = replace(self.request(**options), callback=steps.append)
        self.watch(seed, request)
        request = request.for_seeds(sentence_seeds(seed, 1) * len(steps))
        return self.decode_each([step.estimates[0] for step in steps], request)

    def request(
        self,
        *,
        label: Any = None,
        level: float | None = None,
        prompt: str | None = None,
        keywords: Iterable[str] | None = None,
        length: int | None = None,
        callback: Callable[[Step], object] | None = None,
        **settings: Any,
    ) -> Request:
        """Check a call's options. One that is None, or left out, is the model's own.

        `level` blends the two labels of a two-class model: 0 is the first, and 1 the second. The
        sentences continue `prompt` and contain the `keywords`. `length` is the latent's. `callback`
        sees each step of the sampler. `settings` are those for sampling, such as `guidance`.
        """
        if not (callback is None or callable(callback)):
            raise InputError(f"callback={callback!r} can't be used. Give a function of one step.")
        own = self.settings.for_call({k: v for k, v in settings.items() if v is not None})
        return Request(
            own,
            own.strategy,
            class_of(self.labels, label, level),
            prompt="" if prompt in (None, "") else one_sentence("prompt", prompt),
            keywords=phrases("keywords", keywords),
            length=length,
            callback=callback,
        )

    def plain_request(self, n: int) -> Request:
        """Make a request for n sentences with no options."""
        return Request(self.settings, self.settings.strategy).for_seeds(sentence_seeds(0, n))

    @abstractmethod
    def draw(self, n: int, seed: int, request: Request) -> Generated:
        """Write n new sentences for a request."""

    @abstractmethod
    def vary(self, texts: Sequence[str], request: Request, strength: float) -> list[str]:
        """Write one variation of each text, from its own seed in the request."""

    @abstractmethod
    def blend(self, ends: Sequence[str], weight: float, request: Request, strength: float) -> str:
        """Write a sentence that is the fraction `weight` of the way from one end to the other."""

    def verdicts(self, texts: Sequence[str], request: Request) -> list[list[bool]]:
        """List, for each classifier that a request has, which of the texts it accepts."""
        return []

    def require_editable(self, texts: Sequence[str], strength: float) -> None:
        """Refuse any text that an edit of this strength would lose. Most models lose none."""

    def shared_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that a saved model holds."""
        return stored_tensors(self)

    def watch(self, seed: int, request: Request) -> None:
        """Show the request's callback how the seed's first sentence is sampled."""
        self.draw(1, seed, request)


def _label_of_each(label: Any, count: int) -> list[Any]:
    """Repeat one label for each of `count` texts, or check a list of them."""
    is_shared = isinstance(label, str) or not isinstance(label, Iterable)
    return [label] * count if is_shared else ordered_labels("label", label, count)

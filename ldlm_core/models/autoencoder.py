"""The thesis's latent space: a pretrained encoder-decoder, such as BART or T5, and a normaliser.

A sentence's latent is the encoder's last hidden state for each of its tokens, [length, width]. A
model that decodes for itself may also have an encoder with no decoder, such as BERT.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.errors import RunError
from ldlm_core.models.batching import Rows, batches_by_length, pad_tokens
from ldlm_core.models.causal import negative_log_likelihood, place_with_fp32_logits
from ldlm_core.models.constraints import KeepTemplates, Template, full_stops, word_endings
from ldlm_core.models.decoding import (
    UNCONSTRAINED,
    Bounds,
    NextTokens,
    Strategy,
    detokenize,
    encoder_outputs,
    write_tokens,
)
from ldlm_core.models.device import Compute, send
from ldlm_core.models.finetune import Updates, merge
from ldlm_core.models.pretrained import Frozen, Pretrained

# These two updates give an adapted encoder's states the pretrained mean and spread again.
SCALE, SHIFT = "states.scale", "states.shift"
_CHUNK = 8192  # sentences tokenised at once


class Normaliser(nn.Module):
    """A normaliser centres each dimension, and divides by one scalar to give unit variance."""

    mean: Tensor  # [width]
    std: Tensor  # []

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(()))

    def fit(self, vectors: Tensor) -> None:
        """Measure the statistics of an encoder's vectors, [tokens, width]."""
        self.mean, self.std = vectors.mean(0), spread(vectors)

    def normalise(self, latents: Tensor) -> Tensor:
        """Map an encoder's latents [..., width] to the x that is diffused."""
        return (latents - self.mean) / self.std

    def restore(self, x: Tensor) -> Tensor:
        """Map x back to the scale that the decoder reads."""
        return x * self.std + self.mean


def spread(vectors: Tensor) -> Tensor:
    """Return the standard deviation of vectors about their mean, pooled over dimensions."""
    return vectors.var(dim=0, correction=0).mean().sqrt()


class Autoencoder(Frozen):
    """An autoencoder maps text to latents and back, with any fine-tuned `updates` folded in.

    Unless it is `contextual`, a latent holds each token's input embedding, layer-normalised.
    """

    scale: Tensor  # []
    shift: Tensor  # [width], or [] for none

    def __init__(
        self,
        pretrained: Pretrained,
        compute: Compute,
        max_length: int = 64,
        spaced_marks: Sequence[str] = (),
        updates: Updates | None = None,
        contextual: bool = True,
    ) -> None:
        super().__init__()
        self.pretrained, self.compute, self.max_length = pretrained, compute, max_length
        self.spaced_marks, self.updates = spaced_marks, dict(updates or {})
        self.contextual, self.has_decoder = contextual, pretrained.architecture().is_encoder_decoder
        kind = "AutoModelForSeq2SeqLM" if self.has_decoder else "AutoModel"
        self.model, self.tokenizer = pretrained.load(kind)
        weights = dict(self.updates)
        for name, key, usual in (("scale", SCALE, 1.0), ("shift", SHIFT, 0.0)):
            self.register_buffer(name, weights.pop(key, torch.tensor(usual)).to(compute.device))
        merge(self.model, weights)  # before the cast: bf16 would round a small update away
        if self.has_decoder:
            place_with_fp32_logits(self.model, compute, compute.dtype)
        else:
            compute.place(self.model, compute.dtype)
        self.opening, self.closing = _special_tokens(self.tokenizer)
        # Decoding stops at the first closing token. BERT's tokenizer doesn't call its own EOS.
        self._end = [*self.closing, self.tokenizer.eos_token_id][0]
        self.width: int = self.encode(*self.token_batch(["a"])).shape[-1]

    def reloaded(self, updates: Updates | None = None, precision: str = "") -> "Autoencoder":
        """Load another copy, with other updates in place of its own, or in another precision."""
        compute = replace(self.compute, device=self.model.device)
        compute = replace(compute, precision=precision or compute.precision)
        updates = self.updates if updates is None else updates
        on_host = {name: tensor.detach().cpu() for name, tensor in updates.items()}
        same = self.max_length, self.spaced_marks
        return Autoencoder(self.pretrained, compute, *same, on_host, self.contextual)

    @property
    def encoder_updates(self) -> Updates:
        """Return the updates without any to the decoder."""
        if not self.has_decoder:
            return self.updates
        decoder = self.model.get_decoder()
        prefix = next(name for name, module in self.model.named_modules() if module is decoder)
        return {name: t for name, t in self.updates.items() if not name.startswith(prefix)}

    @property
    def _start(self) -> int:
        return self.model.generation_config.decoder_start_token_id

    # Text and tokens

    def tokenize(self, texts: Sequence[str], whole: bool = False) -> Iterator[list[int]]:
        """Yield each text's token ids, with BOS and EOS, cut to `max_length` unless `whole`."""
        options = {} if whole else {"truncation": True, "max_length": self.max_length}
        for start in range(0, len(texts), _CHUNK):
            chunk = list(texts[start : start + _CHUNK])
            yield from self.tokenizer(chunk, verbose=False, **options).input_ids

    def detokenize(self, sentences: Iterable[Sequence[int]]) -> list[str]:
        """Turn token ids into text, in the corpus's own spacing."""
        return detokenize(self.tokenizer, list(sentences), self.spaced_marks)

    def token_batch(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return the texts' token ids and their mask, both [batch, longest] and on the device."""
        ids, mask = pad_tokens(list(self.tokenize(texts)))
        return send(ids, self.model.device), send(mask, self.model.device)

    def latent_lengths(self, texts: Sequence[str]) -> Rows:
        """Return the length of each text's latent."""
        return np.array([len(ids) for ids in self.tokenize(texts)], np.int64)

    # Tokens and latents

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return the latents of token ids, [batch, longest, width], in fp32."""
        if not self.contextual:  # an encoder's own layers would even out the embeddings' sizes
            embedded = self.model.get_input_embeddings()(ids).float()
            return F.layer_norm(embedded, embedded.shape[-1:])
        encoder = self.model.get_encoder() if self.has_decoder else self.model
        states = encoder(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return states.float() * self.scale + self.shift

    @torch.no_grad()
    def encoded_batches(self, texts: Sequence[str]) -> Iterator[tuple[Rows, Tensor, Tensor]]:
        """Encode texts in batches that fit the device, yielding their rows, latents and mask."""
        for rows in batches_by_length(self.latent_lengths(texts), self.compute.batch_tokens):
            ids, mask = self.token_batch([texts[row] for row in rows])
            yield rows, self.encode(ids, mask), mask

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """Gather every vector of a few texts' latents, [tokens, width]."""
        return torch.cat([latents[mask] for _, latents, mask in self.encoded_batches(texts)])

    def half_vectors(self, texts: Sequence[str]) -> Iterator[Tensor]:
        """Yield many texts' vectors for a cache: in fp16, on the CPU, shortest texts first."""
        for _, latents, mask in self.encoded_batches(texts):
            if not (vectors := latents[mask].half().cpu()).isfinite().all():
                raise RunError("This encoder's states don't fit in 16 bits. Use another encoder.")
            yield vectors

    def decode(
        self,
        latents: Tensor,
        mask: Tensor,
        strategy: Strategy = UNCONSTRAINED,
        seeds: Sequence[int] = (),
        templates: Sequence[Template] = (),
    ) -> list[str]:
        """Write the text of each latent. It keeps `templates`, and samples from `seeds`."""
        end, (first, *_) = self._end, next(self.tokenize(["a"]))
        has_limits = strategy.slack is not None and not templates
        bounds = Bounds(
            end,
            # The decoder's own start token counts, so a copy of the longest latent needs one more.
            longest=self.max_length + (strategy.slack is not None or bool(templates)),
            first=first if first in self.tokenizer.all_special_ids else None,  # BART's, not T5's
            must_end=True,
            limits=mask.sum(1).cpu().numpy() + (strategy.slack or 0) if has_limits else None,
            keep=KeepTemplates(templates, end, *self._word_boundaries) if templates else None,
        )
        model = NextTokens(self.model, latents.to(self.model.dtype), mask)
        starts = torch.full((len(mask), 1), self._start, device=mask.device)
        return self.detokenize(write_tokens(model, starts, strategy, bounds, seeds))

    def decoder_loss(self, latents: Tensor, mask: Tensor, ids: Tensor) -> Tensor:
        """Return the decoder's mean cross-entropy on each sentence, given its latent: [batch]."""
        logits = self.model(
            encoder_outputs=encoder_outputs(latents),
            attention_mask=mask.long(),
            decoder_input_ids=F.pad(ids[:, :-1], (1, 0), value=self._start),
            use_cache=False,
        ).logits  # [batch, longest, vocabulary]
        return (negative_log_likelihood(logits, ids) * mask).sum(1) / mask.sum(1)

    def round_trips(
        self,
        texts: Sequence[str],
        corrupt: Callable[[Tensor, Tensor, Rows], Tensor] | None = None,
        decode: Callable[[Tensor, Tensor], list[str]] | None = None,
    ) -> tuple[list[str], list[str]]:
        """Return the texts as the encoder received them, and as their latents decode greedily.

        `corrupt` maps (latents, their mask, their rows) to the latents that are decoded instead.
        `decode` maps latents and their mask to texts, in the pretrained decoder's place.
        """
        decoded = np.empty(len(texts), object)
        for rows, latents, mask in self.encoded_batches(texts):
            given = corrupt(latents, mask, rows) if corrupt else latents
            decoded[rows] = (decode or self.decode)(given, mask)
        return self.detokenize(self.tokenize(texts)), decoded.tolist()

    @cached_property
    def _word_boundaries(self) -> tuple[list[int], list[int]]:
        """List the tokens that would extend the word before them, and those that end a sentence."""
        tokens = range(len(self.tokenizer))
        return word_endings(self.tokenizer, tokens), full_stops(self.tokenizer, tokens)


def _special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Find the special tokens that a tokenizer puts before a sentence, and after it."""
    marked = tokenizer("a", return_special_tokens_mask=True)
    ids, is_special = marked["input_ids"], marked["special_tokens_mask"]
    first, after_last = is_special.index(0), len(ids) - is_special[::-1].index(0)
    return ids[:first], ids[after_last:]

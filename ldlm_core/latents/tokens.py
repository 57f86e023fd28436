"""A pretrained encoder-decoder, as a latent space with a vector for each token."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from transformers import AutoModelForSeq2SeqLM
from transformers.modeling_outputs import BaseModelOutput

from ldlm_core.errors import InputError
from ldlm_core.generation.constraints import KeepTemplates, Template, full_stops, word_endings
from ldlm_core.generation.decoding import Bounds, NextTokens, Strategy, detokenize, write_tokens
from ldlm_core.runtime.batching import Rows, pad_tokens
from ldlm_core.runtime.causal import place_with_fp32_logits
from ldlm_core.runtime.device import Compute, send
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.runtime.tensor_files import tensors_digest
from ldlm_core.training.finetune import Updates, merge

_CHUNK = 8192  # sentences tokenised at once


class TokenSpace:
    """A sentence's latent is the encoder's last state for each of its tokens: [length, width]."""

    min_length = 3  # a word between the start and end marks

    def __init__(
        self,
        pretrained: Pretrained,
        max_length: int,
        compute: Compute,
        updates: Updates | None = None,
        spaced_marks: Sequence[str] = (),
    ) -> None:
        """Decoded text has its punctuation joined, but for the corpus's `spaced_marks`."""
        check_architecture(pretrained, max_length)
        self.max_length, self.compute, self.spaced_marks = max_length, compute, spaced_marks
        self._pretrained, self._updates = pretrained, dict(updates or {})
        self.revision = pretrained.revision + (f"+{tensors_digest(updates)}" if updates else "")
        self.model, self.tokenizer = pretrained.load(AutoModelForSeq2SeqLM)
        merge(self.model, self._updates)  # before the cast: bf16 would round a small update away
        place_with_fp32_logits(self.model, compute, compute.dtype)
        self._start = self.model.generation_config.decoder_start_token_id
        self.start_marks, self.end_marks = _marks(self.tokenizer)
        # Decoding stops at the first of several end marks. BERT's tokenizer calls its own no `eos`.
        self._end = [*self.end_marks, self.tokenizer.eos_token_id][0]
        self.width: int = self.encode(["a"])[0].shape[-1]

    @property
    def pretrained_models(self) -> list[Any]:
        return [self.model]

    @property
    def filler(self) -> int:
        """The token that stands in for a word that is not known yet."""
        mask = self.tokenizer.mask_token_id
        return self.tokenizer.unk_token_id if mask is None else mask

    def with_updates(self, updates: Updates) -> "TokenSpace":
        """This model with further weights changed. It is itself left as it is."""
        if not updates:
            return self
        on_host = {name: tensor.detach().cpu() for name, tensor in updates.items()}
        return TokenSpace(
            self._pretrained,
            self.max_length,
            self.compute,
            self._updates | on_host,
            self.spaced_marks,
        )

    def trainable_copy(self) -> "TokenSpace":
        """In fp32 and still frozen, for adapters to be put in."""
        compute = replace(self.compute, precision="fp32")
        return TokenSpace(
            self._pretrained, self.max_length, compute, self._updates, self.spaced_marks
        )

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Token ids, with the model's start and end marks, cut to `max_length`."""
        encoded = self.tokenizer(list(texts), truncation=True, max_length=self.max_length)
        return encoded["input_ids"]

    def whole_lengths(self, texts: Sequence[str]) -> Rows:
        chunks = (list(texts[start : start + _CHUNK]) for start in range(0, len(texts), _CHUNK))
        encoded = (self.tokenizer(chunk, verbose=False)["input_ids"] for chunk in chunks)
        return np.array([len(ids) for chunk in encoded for ids in chunk])

    token_counts = whole_lengths  # of each text, were none cut

    def round_trips(self, texts: Sequence[str]) -> Any:
        from ldlm_core.latents.round_trips import round_trips

        return round_trips(self, texts)

    def as_held(self, texts: Sequence[str]) -> list[str]:
        return self.detokenize(self.tokenizer(list(texts), verbose=False)["input_ids"])

    def encode(self, texts: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        return self.encode_ids(self.tokenize(texts))

    def encode_ids(self, sentences: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        ids, mask = (send(tensor, self.compute.device) for tensor in pad_tokens(sentences))
        states = self.model.get_encoder()(input_ids=ids, attention_mask=mask.long())
        return states.last_hidden_state.float(), mask

    def decode(
        self,
        latents: torch.Tensor,
        mask: torch.Tensor,
        strategy: Strategy,
        seeds: Sequence[int] = (),
        templates: Sequence[Template] = (),
    ) -> list[str]:
        """With `templates`, each text keeps its template's given tokens."""
        end, first = self._end, self.tokenize(["a"])[0][0]
        has_limits = strategy.slack is not None and not templates
        bounds = Bounds(
            end,
            # The decoder's own start token counts, so a copy of the longest latent needs one more.
            longest=self.max_length + (strategy.slack is not None or bool(templates)),
            first=first if first in self.tokenizer.all_special_ids else None,  # BART's, not T5's
            must_end=True,
            limits=mask.sum(1).cpu().numpy() + (strategy.slack or 0) if has_limits else None,
            keep=KeepTemplates(templates, end, self.word_endings, self.full_stops)
            if templates
            else None,
        )
        model = NextTokens(self.model, latents.to(self.model.dtype), mask)
        starts = torch.full((len(mask), 1), self._start, device=mask.device)
        return self.detokenize(write_tokens(model, starts, strategy, bounds, seeds))

    @cached_property
    def word_endings(self) -> list[int]:
        return word_endings(self.tokenizer, range(len(self.tokenizer)))

    @cached_property
    def full_stops(self) -> list[int]:
        return full_stops(self.tokenizer, range(len(self.tokenizer)))

    def decoder_loss(
        self, latents: torch.Tensor, mask: torch.Tensor, sentences: Sequence[Sequence[int]]
    ) -> torch.Tensor:
        """[batch]: the mean cross-entropy of each sentence's tokens, given its latent."""
        ids, real = (send(tensor, self.compute.device) for tensor in pad_tokens(sentences))
        logits = self.model(
            encoder_outputs=BaseModelOutput(last_hidden_state=latents),
            attention_mask=mask.long(),
            decoder_input_ids=F.pad(ids[:, :-1], (1, 0), value=self._start),
            use_cache=False,
        ).logits  # [batch, longest, vocabulary]
        losses = F.cross_entropy(logits.flatten(0, 1), ids.flatten(), reduction="none")
        return (losses.view_as(ids) * real).sum(1) / real.sum(1)

    def detokenize(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        return detokenize(self.tokenizer, sentences, self.spaced_marks)


def _marks(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The special tokens that it puts before a sentence, and after it."""
    marked = tokenizer("a", return_special_tokens_mask=True)
    ids, is_mark = marked["input_ids"], marked["special_tokens_mask"]
    first, after_last = is_mark.index(0), len(ids) - is_mark[::-1].index(0)
    return ids[:first], ids[after_last:]


def check_architecture(pretrained: Pretrained, max_length: int) -> None:
    architecture = pretrained.architecture()
    if not architecture.is_encoder_decoder:
        raise InputError(
            f"encoder={pretrained.name!r} is a {architecture.model_type} model, not an "
            "encoder-decoder. Use one such as bart_base or t5_small, or set latent='sentence'."
        )
    positions = getattr(architecture, "max_position_embeddings", None)
    if positions and max_length > positions:
        raise InputError(
            f"max_length={max_length} is more than the {positions} positions of "
            f"{pretrained.name!r}. Lower it to {positions} or less."
        )

"""Decode sentence vectors with the writer: a causal language model that a vector steers.

A linear map turns the vector into a shift of the residual stream after each block (after Subramani
et al., 2019). That map is trained with LoRA adapters, on noisy vectors, so that the writer stays
fluent on a sampled vector that is no real sentence's. For speed, the output layer is cut down to
the tokens of the training corpus.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.errors import InputError
from ldlm_core.models import finetune
from ldlm_core.models.batching import Rows
from ldlm_core.models.causal import (
    CausalModel,
    blocks_of,
    in_fp32,
    place_with_fp32_logits,
)
from ldlm_core.models.constraints import RequireWords, ends_in_word, full_stops, word_endings
from ldlm_core.models.decoding import (
    Bounds,
    NextTokens,
    Strategy,
    require_same_logits,
    write_tokens,
)
from ldlm_core.models.denoisers import zero_linear
from ldlm_core.models.device import Compute, send
from ldlm_core.models.finetune import Updates, under
from ldlm_core.models.pretrained import Pretrained
from ldlm_core.models.seeds import SentenceNoise, derive_seed
from ldlm_core.models.text import collapse_spaces, find_spaced_marks, join_punctuation

_STEM_LETTERS = 5  # which "Japan" and "Japanese" share, and "prize" and "price" don't


def mix_noise(vectors: Tensor, noise: Tensor, fraction: Tensor) -> Tensor:
    """Mix vectors [batch, size] with a `fraction` [batch] of noise, as the writer's input.

    The result is [batch, size + 1]: its last column is 1 − fraction. At a fraction of 1 it is zero.
    """
    signal = 1 - fraction[:, None]
    return torch.cat([signal * vectors + (signal * (1 - signal)).sqrt() * noise, signal], dim=1)


class Steering(nn.Module):
    """Holds all that a writer adds to the pretrained model, apart from its LoRA adapters."""

    vocabulary: Tensor  # the token ids of the training corpus, ascending

    def __init__(self, vector_size: int, width: int, blocks: int, vocabulary: Tensor) -> None:
        super().__init__()
        self.register_buffer("vocabulary", vocabulary)
        self.shared = zero_linear(vector_size + 1, width)  # one shift for all blocks
        self.own = zero_linear(vector_size + 1, blocks * width)  # and one for each
        self.token_bias = nn.Parameter(torch.zeros(len(vocabulary)))

    def forward(self, noisy: Tensor) -> Tensor:
        """Map the result of `mix_noise` to shifts [batch, blocks, width]."""
        shared = self.shared(noisy)[:, None]
        shifts = shared + self.own(noisy).unflatten(1, (-1, shared.shape[-1])) / 2
        # The residual stream grows with depth, so a full shift would swamp the early blocks.
        return shifts * torch.linspace(0.25, 1, shifts.shape[1]).to(shifts)[:, None]


class Writer(CausalModel):
    """Loads a writer with its trained `updates`, and refuses a model that can't be steered.

    Without updates it is the pretrained model. It is in fp32 and on the CPU until `place`.
    """

    def __init__(
        self, pretrained: Pretrained, vector_size: int, compute: Compute, updates: Updates
    ) -> None:
        super().__init__(pretrained, compute)
        with self.checking_logits() as (ids, expected):
            _replace_conv1d(self.model)
            depth = self.model.config.get_text_config().num_hidden_layers
            self.blocks = blocks_of(self.model, depth)
            self.head = self.model.get_output_embeddings()
            size, width = self.head.weight.shape
            vocabulary = updates.get("steering.vocabulary", torch.arange(size))
            self.steering = Steering(vector_size, width, depth, vocabulary).requires_grad_(False)
            # With zero shifts, a cut-down output layer must give the model's own logits.
            tokens, indices = ids.unique(return_inverse=True)
            shifts, expected = torch.zeros(len(ids), depth, width), expected[..., tokens]
            require_same_logits(self.logits(ids, shifts, tokens), expected)
            _SteeredTokens(self, shifts, shifts[:, -1], tokens).check_against(indices, expected)
        finetune.merge(self.model, under("model.", updates))
        self.steering.load_state_dict(self.steering.state_dict() | under("steering.", updates))
        if updates and "version" not in updates:
            _use_bare_output_layer(self.model)

    def place(self, dtype: torch.dtype | None = None) -> "Writer":
        """Move the writer to the device, in `dtype` or else the compute's precision."""
        place_with_fp32_logits(self.model, self.compute, dtype or self.compute.dtype)
        self.compute.place(self.steering)
        return self

    def token_counts(self, texts: Sequence[str]) -> Rows:
        """Count each text's tokens, with EOS and before any truncation."""
        return np.array([len(ids) + 1 for ids in self.token_ids(texts)])

    def stems(self, tokens: Sequence[int]) -> Rows:
        """Number tokens so that a word's forms share a number: by their first letters, uncased."""
        texts = (text.strip().casefold() for text in self._decode([[own] for own in tokens]))
        stems = [
            text[:_STEM_LETTERS] if text.isalpha() else str(token)
            for text, token in zip(texts, tokens, strict=True)
        ]
        return np.unique(stems, return_inverse=True)[1]

    def contexts(self, sources: Sequence[str], count: int) -> list[list[int]]:
        """Return what precedes each sentence's BOS token: its source, if it has one."""
        return [[self.start, *ids] for ids in self.token_ids(sources)] if sources else [[]] * count

    def check_constraints(
        self, prompt: str, keywords: Sequence[str], max_length: int
    ) -> list[list[int]]:
        """Tokenize the prompt and then each keyword, refusing what can't be written exactly."""
        given = [_composed(text) for text in (prompt, *keywords)]
        pieces = self.token_ids([given[0], *(f" {word}" for word in given[1:])])
        for index, (text, spelt) in enumerate(zip(given, self._decode(pieces), strict=True)):
            # The prompt is copied into the output, so only a keyword's spaces must survive.
            space = " " if index else ""
            if space.join(text.split()) != space.join(spelt.split()):
                raise InputError(
                    f"The {'keyword' if index else 'prompt'} {text!r} can't be written: the "
                    f"tokenizer of the writer, {self.name!r}, turns it into {spelt.strip()!r}. "
                    "Spell it another way, or train with a writer such as distilgpt2."
                )
        if (count := sum(map(len, pieces))) >= max_length:
            raise InputError(
                f"prompt and keywords take {count} tokens, and this model writes fewer than "
                f"{max_length}. Shorten them, or train with a larger max_length."
            )
        return pieces

    @torch.no_grad()
    def write(
        self,
        vectors: Tensor,
        strategy: Strategy,
        seeds: Sequence[int],
        *,
        noise_fraction: float,
        penalty: float,
        max_length: int,
        spaced_marks: Sequence[str],
        prompt: str = "",
        keywords: Sequence[str] = (),
        sources: Sequence[str] = (),
    ) -> list[str]:
        """Decode `vectors` [batch, size] into sentences that continue `prompt` and have `keywords`.

        Each sentence has its own seed, for its noise and its sampled tokens. A search needs none.
        With `sources`, the writer first reads each sentence's own, and may copy its tokens.
        """
        opening, *words = self.check_constraints(prompt, keywords, max_length)
        vocabulary, contexts = self.steering.vocabulary, self.contexts(sources, len(vectors))
        shared = {*vocabulary.tolist(), self.start, self.end}.union(opening, *words)
        tokens = sorted(shared.union(*contexts))
        index_of = {token: index for index, token in enumerate(tokens)}
        prefix = [index_of[token] for token in (self.start, *opening)]
        bounds = Bounds(index_of[self.end], 1 + max_length)
        if opening or words:
            constraint = RequireWords(
                [[index_of[token] for token in word] for word in words],
                bounds.end,
                bounds.longest,
                word_endings(self.tokenizer, tokens),
                full_stops(self.tokenizer, tokens),
                len(prefix),
                ends_in_word(_composed(prompt)),
            )
            bounds = replace(bounds, keep=constraint)
        device = vocabulary.device
        shifts, mean_shifts = self._shifts(vectors.to(device), seeds, noise_fraction)
        taken_back = penalty * (shifts - mean_shifts)[:, -1]
        # The writer chooses a sentence's length, and real sentences may be short.
        strategy, sentences = replace(strategy, min_length=0), [opening] * len(vectors)
        for length in set(map(len, contexts)):  # a batch needs sources of one length
            rows = [row for row, context in enumerate(contexts) if len(context) == length]
            model = _SteeredTokens(
                self, shifts[rows], taken_back[rows], send(torch.tensor(tokens), device)
            )
            if length:
                model.read_first(
                    send(torch.tensor([contexts[row] for row in rows]), device), shared
                )
            prefixes = send(torch.tensor([prefix] * len(rows)), device)
            own_seeds = [seeds[row] for row in rows if len(seeds)]
            for row, indices in zip(
                rows, write_tokens(model, prefixes, strategy, bounds, own_seeds), strict=True
            ):
                sentences[row] = opening + [tokens[index] for index in indices]
        return self._texts(sentences, opening, prompt, keywords, spaced_marks)

    def logits(self, ids: Tensor, shifts: Tensor, tokens: Tensor) -> Tensor:
        """Compute the logits [batch, length, len(tokens)] of `tokens` after each of `ids`."""
        weight, bias = self.output_weights(tokens)
        with self.steered(shifts, partial(F.linear, weight=weight, bias=bias)):
            return self.model(input_ids=ids, use_cache=False).logits

    def output_weights(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output layer's weight [len(tokens), width] and bias for `tokens`."""
        weight, bias = self.head.weight, self.head.bias
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        bias = bias.index_add(0, self.steering.vocabulary, self.steering.token_bias)
        return weight[tokens], bias[tokens]

    @contextmanager
    def steered(self, shifts: Tensor, output_layer: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Add `shifts` [batch, blocks, width] to the model's states, and swap its output layer.

        The model's own forward pass still runs, and so applies any scale or soft cap to the logits.
        """
        with ExitStack() as undo:
            for block, shift in zip(self.blocks[1:], shifts.unbind(1), strict=False):
                undo.enter_context(block.register_forward_pre_hook(partial(_add_shift, shift)))
            undo.callback(setattr, self.head, "forward", self.head.forward)
            # The last block's shift is added after the final norm.
            self.head.forward = partial(in_fp32, lambda x: output_layer(x + shifts[:, -1:]))
            yield

    def _shifts(self, x: Tensor, seeds: Sequence[int], fraction: float) -> tuple[Tensor, Tensor]:
        """Return the shifts for noisy copies of these vectors, and for the mean vector, zero."""
        noise_seeds = [derive_seed(seed) for seed in seeds] or [0] * len(x)
        noise = SentenceNoise(noise_seeds, [1] * len(x), x.shape[1], x.device)()[:, 0]
        fractions, zero = torch.full_like(x[:, 0], fraction), torch.zeros_like(x[:1])
        noisy, mean = mix_noise(x, noise, fractions), mix_noise(zero, zero, fractions[:1])
        return self.steering(noisy), self.steering(mean)

    def _texts(
        self,
        sentences: Sequence[list[int]],
        opening: list[int],
        prompt: str,
        keywords: Sequence[str],
        spaced_marks: Sequence[str],
    ) -> list[str]:
        """Detokenize in the corpus's spacing, but keep the prompt and keywords as given."""
        spaced = {*spaced_marks}.union(*(find_spaced_marks([f" {word}"]) for word in keywords))
        start, *texts = self._decode([opening, *sentences])
        rests = [re.sub(r"\s+", " ", text[len(start) :]) for text in texts]
        rests = [join_punctuation(rest, but=spaced) for rest in rests]
        for word in keywords:
            rests = [rest.replace(_composed(word), collapse_spaces(word)) for rest in rests]
        return [(collapse_spaces(prompt) + rest).strip() for rest in rests]

    def _decode(self, sentences: Sequence[list[int]]) -> list[str]:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return [self.tokenizer.decode(ids, **options) for ids in sentences]


class _SteeredTokens(NextTokens):
    """Computes the writer's next-token logits. Its ids and its logits' columns index `tokens`.

    The last shift raises the logits of the vector's words at every position, so the writer would
    repeat them. Once a word is written, each of its forms loses what `taken_back` [rows, width]
    adds to it. "Italian" that opens a sentence is another token than " Italian" within it.
    """

    def __init__(self, writer: Writer, shifts: Tensor, taken_back: Tensor, tokens: Tensor) -> None:
        super().__init__(writer.model)
        self._writer, self._shifts, self._tokens = writer, shifts, tokens
        self._weight, self._bias = writer.output_weights(tokens)
        self._gains = F.linear(taken_back, self._weight - self._weight.mean(0)).relu()
        self._stems = send(torch.from_numpy(writer.stems(tokens.tolist())), tokens.device)
        self._context, self._banned = tokens.new_zeros(len(shifts), 0), shifts[:, 0, :1] * 0

    def read_first(self, context: Tensor, shared: Iterable[int]) -> None:
        """Put `context` [rows, length] first. A row may write its tokens, and the `shared` ones."""
        is_shared = torch.isin(self._tokens, send(torch.tensor(list(shared)), context.device))
        self._context, self._banned = (
            context,
            torch.where(is_shared, 0, -torch.inf).repeat(len(context), 1),
        )
        self._banned.scatter_(1, torch.searchsorted(self._tokens, context), 0)

    def __call__(self, ids: Tensor) -> Tensor:
        is_written = torch.zeros_like(self._gains).scatter_(1, self._stems[ids], 1)[:, self._stems]

        def output_layer(states: Tensor) -> Tensor:
            logits = F.linear(states[:, -1], self._weight, self._bias)
            return (logits - is_written * self._gains)[:, None]

        with self._writer.steered(self._shifts, output_layer):
            return super().__call__(torch.cat([self._context, self._tokens[ids]], 1)) + self._banned

    def follow(self, parents: Rows) -> None:
        super().follow(parents)
        rows = send(torch.from_numpy(parents), self._shifts.device)
        self._shifts, self._context = self._shifts[rows], self._context[rows]
        self._banned, self._gains = self._banned[rows], self._gains[rows]


def _composed(text: str) -> str:
    """Compose accents and collapse spaces, as in the text that the writer was trained on."""
    return collapse_spaces(unicodedata.normalize("NFC", text))


def _add_shift(shift: Tensor, _: nn.Module, inputs: Any) -> Any:
    return inputs[0] + shift[:, None].to(inputs[0].dtype), *inputs[1:]


def _replace_conv1d(model: nn.Module) -> None:
    """Replace GPT-2's Conv1D, a transposed linear layer, so that all adapters have one layout."""
    for name, layer in list(model.named_modules()):
        if type(layer).__name__ == "Conv1D":
            linear = nn.Linear(layer.nx, layer.nf, device="meta")
            linear.weight, linear.bias = nn.Parameter(layer.weight.T.contiguous()), layer.bias
            model.set_submodule(name, linear.requires_grad_(False))


def _use_bare_output_layer(model: Any) -> None:
    """Drop the output layer's bias, scale and soft cap: weights with no version learnt without."""

    def forward(**inputs: Any) -> Any:
        output = model.base_model(**inputs)
        output.logits = model.get_output_embeddings()(output.last_hidden_state)
        return output

    model.forward, model.get_output_embeddings().bias = forward, None

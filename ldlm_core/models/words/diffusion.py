"""Gaussian diffusion over word embeddings, with a denoiser that predicts the words.

This is the family of Diffusion-LM (Li et al., 2022) and CDCD (Dieleman et al., 2022). A word's
noisy latent is y = s·e + √s·ε, where e is its vector and s the signal-to-noise ratio. All vectors
have one norm, so the log-likelihood of word v is y·e_v, up to a constant. We call that *evidence*.
The denoiser reads evidence, never y, and adds what the context says. A control is more evidence.

This module knows tensors only. In shapes, b counts sentences, n their positions, f the free
positions of a batch and v the vocabulary. d is the denoiser's width, and k the vectors'.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.models.compact import CompactDenoiser
from ldlm_core.models.denoisers import Shape, embed_labels
from ldlm_core.models.device import send
from ldlm_core.models.diffusion import DIFFUSION_STEPS, Noise
from ldlm_core.models.pretrained import Frozen

FREE = -1  # in place of a word's id, where the word is to be sampled
MOST_REVEALED = 0.85  # of a word's entropy, at timestep 0; beyond that nothing is left to learn


@dataclass(frozen=True)
class Sentences:
    """These sentences are partly written: each position has a given word, or is free."""

    ids: Tensor  # [b, n], of the given words; the others aren't read
    mask: Tensor  # [b, n], false on padding
    labels: Tensor  # [b], or blends of classes [b, classes + 1]
    free: Tensor  # [f], indices into the flattened [b, n]
    is_hidden: Tensor  # [f], false where a word is given although its position is predicted

    @classmethod
    def on(cls, device: torch.device, ids: Tensor, mask: Tensor, labels: Tensor) -> Self:
        """Send ids that may be `FREE` from the host, where finding those waits for no device."""
        free = ((ids == FREE) & mask).flatten().nonzero()[:, 0]
        parts = ids.clamp(min=0), mask, labels, free, torch.ones_like(free, dtype=torch.bool)
        return cls(*(send(part, device) for part in parts))


# A predictor maps (sentences, the evidence [f, v] at their free positions) to logits [f, v].
Predictor = Callable[[Sentences, Tensor], Tensor]


def noise_schedule(vectors: Tensor, log_prior: Tensor) -> Tensor:
    """Tabulate α = s / (1 + s), so that each timestep hides as much more of a word's entropy.

    The entropy that y reveals at each s is estimated from a fixed sample of the unigram prior.
    """
    random, snr = torch.Generator().manual_seed(0), torch.logspace(-4, 1.5, 60)
    words = torch.multinomial(log_prior.exp(), 1024, replacement=True, generator=random)
    signal = vectors[words] @ vectors.T
    noise = torch.randn(len(words), vectors.shape[1], generator=random) @ vectors.T
    # The mean divergence of the posterior from the prior is the mutual information.
    posteriors = ((s * signal + s.sqrt() * noise + log_prior).log_softmax(1) for s in snr)
    information = np.array([(q.exp() * (q - log_prior)).sum(1).mean() for q in posteriors])
    revealed = np.maximum.accumulate(information / information[-1])
    wanted = np.linspace(MOST_REVEALED, 0, DIFFUSION_STEPS + 1)[:-1]
    return torch.from_numpy(np.interp(wanted, revealed, snr.log())).sigmoid()


def signal_to_noise(alpha: Tensor) -> Tensor:
    """Return s = α / (1 − α)."""
    return (alpha / (1 - alpha)).float()


class WordDenoiser(nn.Module):
    """This network predicts the word at each free position, from the rest of the sentence.

    A free position's input is its expected word embedding. That shows its own certainty, so the
    network needs no timestep, and each position can have its own noise level.
    """

    vectors: Tensor  # [v, k]
    log_prior: Tensor  # [v], of each word in the training text

    def __init__(self, backbone: "Backbone", vectors: Tensor, log_prior: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors.clone(), persistent=False)
        self.register_buffer("log_prior", log_prior.clone(), persistent=False)
        self.backbone = backbone
        weights = (nn.Parameter(weight.clone()) for weight in backbone.first_weights(log_prior))
        self.output = nn.Linear(1, 1)
        self.embedding, self.erased, self.output.weight, self.output.bias = weights

    def forward(self, sentences: Sentences, evidence: Tensor) -> Tensor:
        """Return the logits [f, v] that the context gives, before each position's own evidence.

        `evidence` is [f, v], or [1, v] if every free position has the same.
        """
        weights = (evidence + self.log_prior).softmax(1)
        if self.backbone.knows_only_words:  # so an uncertain word fades into its mask token
            weights = weights.square()
            expected = weights @ (self.embedding - self.erased) + self.erased
        else:
            expected = weights @ self.embedding + self.erased
        free, inputs = sentences.free, F.embedding(sentences.ids.flatten(), self.embedding)
        expected = torch.where(sentences.is_hidden[:, None], expected.to(inputs), inputs[free])
        inputs = inputs.index_copy(0, free, expected)
        inputs = inputs.unflatten(0, sentences.ids.shape)
        states = self.backbone(inputs, sentences.mask, sentences.labels)
        return self.output(states.flatten(0, 1)[free]).float()


class Backbone(nn.Module):
    """A backbone maps (inputs [b, n, d], their mask, labels) to states [b, n, d]."""

    knows_only_words = False

    def first_weights(self, log_prior: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return input embeddings [v, d], a free position's [d], and the output layer's weights."""
        raise NotImplementedError


class CompactBackbone(Backbone):
    """This backbone is the compact transformer, trained from scratch."""

    def __init__(self, shape: Shape, embeddings: Tensor) -> None:
        """`embeddings` [v, d] start the words off, so that a rare one resembles its synonyms."""
        super().__init__()
        self._embeddings = embeddings
        self.transformer = CompactDenoiser(shape)
        # The words' own layers take the place of these two.
        self.transformer.latent_input = self.transformer.output = nn.Identity()  # type: ignore[assignment]
        self.neighbours = nn.Parameter(0.2 * torch.randn(2, shape.dim))

    def first_weights(self, log_prior: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        embeddings = self._embeddings
        return embeddings, torch.zeros_like(embeddings[0]), 0.02 * embeddings, log_prior

    def forward(self, inputs: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        # Mixing in both neighbours gives bigrams, which attention takes long to find.
        padded = F.pad(inputs * mask[..., None], (0, 0, 1, 1))
        inputs = inputs + self.neighbours[0] * padded[:, :-2] + self.neighbours[1] * padded[:, 2:]
        return self.transformer(inputs, labels.new_zeros(1), mask, labels)


class MaskedModelBackbone(Backbone):
    """This backbone is a pretrained masked language model, of which only adapters are trained."""

    knows_only_words = True

    def __init__(
        self,
        model: Any,
        adapters: Mapping[str, nn.Parameter],
        classes: int,
        embeddings: Tensor,
        special: Tensor,
        output: Tensor,
        bias: Tensor,
    ) -> None:
        """`special` holds the embeddings of BOS, EOS and the mask token.

        `output` [v, d] and `bias` [v] are the words' rows of the model's output layer.
        """
        super().__init__()
        # Without its output layer, the model's "logits" are the states that ours reads.
        head = model.get_output_embeddings()
        model.set_submodule(
            next(k for k, own in model.named_modules() if own is head), nn.Identity()
        )
        self.pretrained: Any = Frozen()
        self.pretrained.model = model
        self.adapters = nn.ParameterList(adapters.values())
        self.ends = nn.Parameter(special[:2].clone())
        self.label = nn.Embedding.from_pretrained(torch.zeros(classes + 1, len(special[0])), False)
        self._first = embeddings, special[2], output, bias

    def first_weights(self, log_prior: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self._first

    def forward(self, inputs: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        # EOS fills the padding, where only its first copy is attended to.
        inputs = torch.where(mask[..., None], inputs, self.ends[1])
        first, last = (end.expand(len(inputs), 1, -1) for end in self.ends)
        inputs = torch.cat([first, inputs, last], 1) + embed_labels(self.label, labels)[:, None]
        attended = F.pad(mask, (2, 0), value=True).long()
        return self.pretrained.model(inputs_embeds=inputs, attention_mask=attended).logits[:, 1:-1]


def word_loss(denoiser: Any, alpha: Tensor, ids: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
    """Noise sentences [b, n], and return each one's mean cross-entropy, [b].

    Half of them have one timestep for all words, as in generation. In the others some words are
    given and the rest are mostly noise, which teaches infilling and editing.
    """
    rand, size = partial(torch.rand, device=ids.device), (len(ids), 1)
    is_edited, signal = rand(size) < 0.5, rand(size)
    is_free = mask & ~(is_edited & (rand(ids.shape) < rand(size).sqrt()))
    signal = torch.where(is_edited, signal**3, signal)
    snr = signal_to_noise(alpha[((1 - signal) * (DIFFUSION_STEPS - 1)).round().long()])
    # Finding the free positions would wait for a GPU, so there every position is predicted.
    is_free = is_free.flatten()
    predicted = (
        is_free.nonzero()[:, 0] if ids.is_cpu else torch.arange(ids.numel(), device=ids.device)
    )
    sentences = Sentences(ids, mask, labels, predicted, is_free[predicted])
    s, words = snr.expand_as(ids).flatten()[predicted], ids.flatten()[predicted]
    vectors = denoiser.vectors[words]
    with torch.autocast(ids.device.type, enabled=False):
        y = s[:, None] * vectors + s[:, None].sqrt() * torch.randn_like(vectors)
        evidence = y @ denoiser.vectors.T
    losses = F.cross_entropy(denoiser(sentences, evidence) + evidence, words, reduction="none")
    totals = losses.new_zeros(len(ids)).index_add(
        0, predicted // ids.shape[1], losses * sentences.is_hidden
    )
    return totals / mask.sum(1)


@torch.no_grad()
def sample_words(
    predict: Predictor,
    sentences: Sentences,
    vectors: Tensor,
    control: Tensor,
    snr: Sequence[float],
    noise: Noise,
    forgetting: float,
    draw: Callable[[Tensor, Tensor], Tensor],
) -> Iterator[tuple[Tensor, Tensor]]:
    """Sample the free words. Each step yields y [f, k] and the likeliest words [f] so far.

    A step draws a word for each position, and reveals a little more about it (Montanari, 2023).
    Before that it forgets a fraction of what was revealed, so that an early mistake can be undone.
    `control` is more evidence, [f or 1, v]. `noise()` is [f, 2k + 1], and `draw` maps (logits,
    uniform numbers [f]) to words.
    """
    y, s, k = vectors.new_zeros(len(sentences.free), vectors.shape[1]), 0.0, vectors.shape[1]
    for next_s in snr:
        lost, gained, normal = noise().split([k, k, 1], dim=1)
        y = (1 - forgetting) * y + (forgetting * (1 - forgetting) * s) ** 0.5 * lost
        evidence = torch.addmm(control, y, vectors.T)
        logits = predict(sentences, evidence).add_(evidence)
        step, s = next_s - (1 - forgetting) * s, next_s
        words = draw(logits, torch.special.ndtr(normal[:, 0]))
        y = y + step * vectors[words] + step**0.5 * gained
        yield y, words if s < snr[-1] or len(snr) == 1 else logits.argmax(1)


@torch.no_grad()
def pseudo_likelihood(
    denoiser: Any, ids: Tensor, mask: Tensor, labels: Tensor, stride: int = 5
) -> Tensor:
    """Score each word of sentences [b, n] from the host given the others (Salazar et al., 2020).

    Every `stride`th word is hidden at once, so the passes don't grow with the length.
    """
    device, scores = denoiser.vectors.device, torch.zeros(ids.shape)
    for first in range(min(stride, ids.shape[1])):
        is_hidden = mask & (torch.arange(ids.shape[1]) % stride == first)
        sentences = Sentences.on(device, ids.masked_fill(is_hidden, FREE), mask, labels)
        logits = denoiser(sentences, torch.zeros_like(denoiser.log_prior)[None])
        losses = F.cross_entropy(logits, send(ids[is_hidden], device), reduction="none")
        scores[is_hidden] = -losses.cpu()
    return scores

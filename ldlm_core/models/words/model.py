"""A model with a narrow embedding for each word, which edits text and keeps its other words.

`diffusion.py` has the mathematics, `drafts.py` the sampling and `guides.py` the guides. The encoder
is a masked language model. It gives the words their vectors and, with `denoiser="pretrained"`, is
the denoiser's backbone too.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.random import default_rng
from torch import Tensor

from ldlm_core.errors import InputError, require_choice
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.batching import Ragged, Rows
from ldlm_core.models.best_of import draft_seeds
from ldlm_core.models.checks import (
    checked_texts,
    one_sentence,
    phrases,
    readable_text,
    require_fit,
    without,
)
from ldlm_core.models.constraints import around_gaps
from ldlm_core.models.denoisers import Shape
from ldlm_core.models.diffusion import Batch, drop_labels
from ldlm_core.models.examples import Dataset, Examples
from ldlm_core.models.finetune import prefixed, under
from ldlm_core.models.guides import EXAMPLE_WEIGHT, Probe, fit_probe, listed_guides
from ldlm_core.models.parts import Parts
from ldlm_core.models.request import Generated, Request
from ldlm_core.models.seeds import seeded, sentence_seeds
from ldlm_core.models.settings import ModelSettings
from ldlm_core.models.tensor_files import tensors_digest
from ldlm_core.models.vocabulary import (
    RARE,
    RARE_ID,
    Typed,
    Vocabulary,
    find_phrase,
    join_words,
    split_words,
)
from ldlm_core.models.weights import UPDATES
from ldlm_core.models.words.diffusion import Backbone, CompactBackbone, WordDenoiser, word_loss
from ldlm_core.models.words.drafts import Drafter
from ldlm_core.models.words.embeddings import (
    describe_words,
    masked_model_backbone,
    stored_vocabulary,
)
from ldlm_core.models.words.guides import (
    L2_PENALTY,
    ClassGuide,
    NgramProbe,
    NgramWeights,
    Tagger,
    WordGuide,
    fit_ngram_weights,
    fit_tagger,
    guide_to_words,
    ngram_features,
)
from ldlm_core.models.words.layouts import Layout, erase
from ldlm_core.models.words.style import Style

# For `candidates=0`: the drafts of a sentence with no control, under any, and in a rewrite.
FREE_DRAFTS, DRAFTS, EDIT_DRAFTS = 4, 8, 32
_INSISTENCE = 3.0  # multiplies the guides' weights, for an edit whose first drafts all failed
_SPECIAL_POSITIONS = 4  # of a masked model: BOS, EOS, and RoBERTa's offset of two


@dataclass(frozen=True)
class WordSettings(ModelSettings):
    """These are the word model's settings. The defaults were chosen on validation text."""

    denoiser: str = "compact"  # or pretrained
    dim: int = 192
    layers: int = 4
    dropout: float = 0.0
    sampling_steps: int = 32
    decoding: str = "sample"
    temperature: float = 0.65
    top_p: float = 1.0

    vector_size: int = 32
    vocabulary_size: int = 3000  # the most words that can be generated; any word can be kept
    forgetting: float = 0.35  # the fraction of the evidence that each sampling step forgets

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("denoiser", self.denoiser, ("compact", "pretrained"))
        if self.decoding == "beam":
            raise InputError("The word model has no beam search: raise candidates instead.")


class WordDiffusionLM(DiffusionLM):
    """A sentence's latent has a fixed vector for each word. `prepare` chooses the vocabulary."""

    latent, settings_class = "words", WordSettings

    denoiser: WordDenoiser
    alpha: Tensor  # [1000]: the noise schedule, which follows from the vectors

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.require_suitable(parts)
        self.width = self.settings.vector_size
        # Until `prepare`, two words stand in for the vocabulary.
        self._take_words(parts.updates or self._describe(Vocabulary((RARE, " a", "."), (1, 1, 1))))

    @classmethod
    def require_suitable(cls, parts: Parts) -> None:
        if parts.paired:
            raise InputError("The word model takes no sources. Use another model for pairs.")
        if parts.settings.denoiser == "pretrained":
            encoder, longest = parts.pretrained["encoder"], parts.settings.max_length
            encoder.require_positions(encoder.masked_architecture(), longest, _SPECIAL_POSITIONS)

    @classmethod
    def needs_to_generate(cls, settings: Any) -> list[str]:
        return ["encoder"] if settings.denoiser == "pretrained" else []

    # Training

    def prepare(self, examples: Examples, validation: Examples | None = None) -> dict[str, Any]:
        """Choose the vocabulary and, for labelled text, learn which words each label objects to."""
        texts, size = examples.texts, self.settings.vocabulary_size
        vocabulary = Vocabulary.of(texts, size)
        if 2 * vocabulary.counts[RARE_ID] > sum(vocabulary.counts):
            raise InputError(
                f"Over half of the corpus's words are too rare to learn, or not among its "
                f"{size:,} commonest. Give more text, raise vocabulary_size, or use preset='quick'."
            )
        self.update(self._describe(vocabulary))
        with seeded(self.parts.seed, self.device):
            self._take_words(self.parts.updates)
        self.compute.place(self)
        sentences = self.word_ids(texts)
        self.lengths.fit(np.array(list(map(len, sentences))))
        if self.labels:
            classes = self.classes(examples.labels, len(texts))
            weights = fit_ngram_weights(sentences, classes, len(vocabulary))
            self.update(prefixed("classifier.", vars(weights)))
        return {}

    def shared_tensors(self) -> dict[str, Tensor]:
        tensors, prefix = super().shared_tensors(), f"{UPDATES}classifier."
        if not self.labels:
            return tensors
        classifier = NgramWeights(**under(prefix, tensors)).hashed(len(self.vocabulary))
        return tensors | prefixed(prefix, vars(classifier))

    def word_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Number the words of each training text, truncated to `max_length`."""
        return [self.vocabulary.ids(split_words(text)[: self.max_length]) for text in texts]

    def encode(self, texts: Sequence[str], labels: Sequence[Any] | None = None) -> Batch:
        """Encode texts, with any labels, as a batch of words and their vectors."""
        examples = Examples(texts, labels).checked()
        dataset = self._as_dataset(examples, self._typed_ids(examples.texts))
        return dataset.batch(np.arange(len(examples.texts)), self.device)

    def dataset(self, examples: Examples) -> Dataset:
        return self._as_dataset(examples, self.word_ids(examples.texts))

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean cross-entropy of the words, given their noised vectors and context."""
        labels = drop_labels(batch.labels, self.null_class, self.settings.label_dropout)
        return word_loss(self.denoiser, self.alpha, batch.ids, batch.mask, labels).mean()

    # Generating and editing

    def request(
        self, *, guides: Any = None, keep: Iterable[str] | None = None, **options: Any
    ) -> Request:
        """Check a call's options. This model also takes `guides`, and phrases to `keep`."""
        for name, guide in (named := listed_guides(guides)).items():
            if isinstance(guide, Probe | Tagger):
                raise InputError(f"{name} names nothing to steer toward. Give its .toward(...).")
            if not isinstance(guide, WordGuide) or guide.made_for != self.digest:
                raise InputError(
                    f"{name} was not made for this run's words. Make it with this run's fit_guide, "
                    "fit_tag_guide or guide_like."
                )
        request = super().request(**options)
        return replace(request, guides=list(named.values()), keep=phrases("keep", keep))

    def draw(self, n: int, seed: int, request: Request) -> Generated:
        """Write n sentences, after any prompt and with any keywords where they fit."""
        opening, *keywords = map(self.vocabulary.read, [request.prompt, *request.keywords])
        given = len(opening) + sum(map(len, keywords))
        count = request.settings.candidates or (DRAFTS if given or request.guides else FREE_DRAFTS)
        seeds = draft_seeds(sentence_seeds(seed, n), count)
        # Keywords may not fit every length, so their drafts differ in it. Others share theirs, or
        # the choice would favour one length.
        by = seeds if keywords else [own for own in seeds[::count] for _ in range(count)]
        lengths = self._lengths("prompt and keywords", request, by, given, spare=1 + len(keywords))
        layouts: list[Layout] = [[*opening, *[None] * (own - len(opening))] for own in lengths]
        with self._drafter(request, is_for_user=bool(given)) as drafter:
            for index, keyword in enumerate(keywords):
                layouts = drafter.with_keyword(layouts, seeds, keyword, keywords[index + 1 :])
            best = drafter.best(drafts := drafter.fill(layouts, seeds), count)
            if request.callback:  # which sees the chosen drafts, sampled once more from their seeds
                chosen = [drafts.index(words, count * row) for row, words in enumerate(best)]
                drafter.fill(
                    [layouts[i] for i in chosen], [seeds[i] for i in chosen], request.callback
                )
        if request.on_batch:
            request.on_batch(n)
        style = Style.of(chain(opening, *keywords), opens=bool(opening))
        return Generated(list(map(style.join, best)), 0)

    def infill(self, template: str, n: int = 1, *, seed: int = 0, **options: Any) -> list[str]:
        """Fill the gaps of a template, such as "The film is ___ but ___.", in n ways."""
        texts = around_gaps(one_sentence("template", template))
        request = self.request(**without(["prompt", "keywords", "callback", "keep"], options))
        # A piece that follows a gap keeps its own spacing: "___." has none before the full stop.
        pieces = [self.vocabulary.read(text.strip()) for text in texts]
        for piece, text in zip(pieces[1:], texts[1:], strict=True):
            if piece and not text.startswith(" "):
                piece[0] = Typed.of(piece[0], piece[0].typed.removeprefix(" "))
        gaps, count = len(texts) - 1, request.settings.candidates or DRAFTS
        seeds, least = draft_seeds(sentence_seeds(seed, n), count), sum(map(len, pieces)) + gaps
        layouts = []
        for own, total in zip(seeds, self._lengths("template", request, seeds, least), strict=True):
            extra = default_rng([own, 1]).multinomial(total - least, [1 / gaps] * gaps)
            parts = zip(pieces, [*(1 + extra), 0], strict=True)
            layouts.append([word for piece, gap in parts for word in [*piece, *[None] * gap]])
        style = Style.of(chain(*pieces), opens=bool(pieces[0]))
        with self._drafter(request) as drafter:
            return list(map(style.join, drafter.best(drafter.fill(layouts, seeds), count)))

    def vary(self, texts: Sequence[str], request: Request, strength: float) -> list[str]:
        """Erase the words that the label or the guides object to, and sample others in their place.

        With neither, random words are erased. `strength` is the largest fraction that may be.
        """

        def is_rejected(text: str) -> bool:
            (ids,) = self._typed_ids([text])
            return any(guide.rejects(ids) for guide in request.guides)

        edits = self._edit(texts, request, strength)
        # The context may insist on the old words, as a restaurant's name does on its neighbour.
        if failed := [row for row, text in enumerate(edits) if is_rejected(text)]:
            bolder = [replace(own, weight=_INSISTENCE * own.weight) for own in request.guides]
            retry = replace(
                request, guides=bolder, seeds=[request.seeds[row] + 1 for row in failed]
            )
            again = self._edit([texts[row] for row in failed], retry, strength)
            for row, text in zip(failed, again, strict=True):
                edits[row] = edits[row] if is_rejected(text) else text
        return edits

    def blend(self, ends: Sequence[str], weight: float, request: Request, strength: float) -> str:
        """Join the start of the first sentence to the end of the second, by a gap to fill in."""
        first, last = map(self.vocabulary.read, ends)
        total = _fixed_length(request) or round((1 - weight) * len(first) + weight * len(last))
        kept = total - math.ceil(strength * total / 2)
        opening = first[: round((1 - weight) * kept)]
        closing = last[max(0, len(last) - kept + len(opening)) :]
        layout = [*opening, *[None] * (total - len(opening) - len(closing)), *closing]
        count = request.settings.candidates or DRAFTS
        with self._drafter(request) as drafter:
            drafts = drafter.fill([layout] * count, draft_seeds(request.seeds, count))
            return Style.of([*first, *last], opens=True).join(drafter.best(drafts, count)[0])

    def verdicts(self, texts: Sequence[str], request: Request) -> list[list[bool]]:
        guides, sentences = [*request.guides, *self._label_guides(request)], self._typed_ids(texts)
        return [list(map(guide.is_obeyed, sentences)) for guide in guides]

    def decode(self, x: Tensor, mask: Tensor, request: Request | None = None) -> list[str]:
        """Round each vector to the nearest word."""
        nearest = (x @ self.denoiser.vectors.T).argmax(-1).cpu()
        rows = (ids[real].tolist() for ids, real in zip(nearest, mask.cpu(), strict=True))
        return [join_words(self.vocabulary.words[i] for i in ids) for ids in rows]

    def token_counts(self, texts: Sequence[str]) -> Rows:
        return np.array([len(self.vocabulary.read(text)) for text in texts], np.int64)

    def as_tokenized(self, texts: Sequence[str]) -> list[str]:
        return list(texts)  # a given word is kept as it is, whether the vocabulary has it or not

    # Guides

    def fit_guide(self, texts: Iterable[str], labels: Iterable[Any]) -> NgramProbe:
        """Fit a classifier to labelled sentences. Its `toward(label)` is a guide."""
        given, size = checked_texts(texts), len(self.vocabulary)
        features, keys = ngram_features(self._typed_ids(given), size)
        fitted = fit_probe(given, labels, features, L2_PENALTY)
        return NgramProbe(**fitted, made_for=self.digest, keys=keys, words=size)

    def fit_tag_guide(self, words: Iterable[Any], tags: Iterable[Any]) -> Tagger:
        """Learn a tag for each word, such as its part of speech. Its `toward(tags)` is a guide."""
        return fit_tagger(words, tags, self.vocabulary, self.digest)

    def guide_like(self, text: str, weight: float = EXAMPLE_WEIGHT) -> WordGuide:
        """Make a guide toward the words of one sentence."""
        (ids,) = self._typed_ids([readable_text(self, "text", text)])
        return guide_to_words(ids, self.denoiser.log_prior.cpu(), weight, self.digest)

    def _typed_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Number the words of texts that may be in another style than the corpus's."""
        return [self.vocabulary.ids(self.vocabulary.read(own)[: self.max_length]) for own in texts]

    def _as_dataset(self, examples: Examples, sentences: Sequence[Sequence[int]]) -> Dataset:
        ids, classes = Ragged.of(sentences), self.classes(examples.labels, len(sentences))
        return Dataset(examples.texts, ids, classes, ids, lambda own: self.denoiser.vectors[own])

    def _label_guides(self, request: Request) -> list[ClassGuide]:
        """Make a guide toward any label, or toward the nearer end of a level."""
        if (label := request.label) is None:
            return []
        wanted = label if isinstance(label, int) else int(np.argmax(label))
        classifier = NgramWeights(**under("classifier.", self.parts.updates))
        return [ClassGuide(1.0, self.digest, classifier, [wanted], len(self.vocabulary))]

    def _describe(self, vocabulary: Vocabulary) -> dict[str, Tensor]:
        encoder = self.parts.pretrained["encoder"]
        return describe_words(vocabulary, encoder, self.width, self.settings.dim)

    def _take_words(self, described: Mapping[str, Tensor]) -> None:
        """Take on a vocabulary, with an untrained denoiser for its words."""
        own, self.vocabulary = self.settings, stored_vocabulary(described)
        self.digest = tensors_digest({"words": described["words"]})  # which guides are checked by
        backbone: Backbone
        if own.denoiser == "pretrained":
            encoder = self.parts.pretrained["encoder"]
            backbone = masked_model_backbone(encoder, self.vocabulary, self.null_class)
        else:
            shape = Shape(
                own.dim, own.max_length, self.null_class, own.dim, own.layers, own.dropout, False
            )
            backbone = CompactBackbone(shape, described["components"])
        log_prior = (described["counts"] / described["counts"].sum()).log()
        self.denoiser = WordDenoiser(backbone, described["vectors"], log_prior)
        self._exact_alpha = described["alpha"]
        self.register_buffer("alpha", described["alpha"].float(), persistent=False)

    @contextmanager
    def _drafter(self, request: Request, is_for_user: bool = True) -> Iterator[Drafter]:
        """Yield a drafter. One that writes into a user's text leaves out the placeholders."""
        banned = [RARE_ID, *(self.vocabulary.placeholders if is_for_user else ())]
        parts = (
            self.denoiser,
            self._exact_alpha,
            self.vocabulary,
            self.null_class,
            self.lengths.mean(),
        )
        with self.inference():
            yield Drafter(*parts, self.compute, request, banned)

    def _edit(self, texts: Sequence[str], request: Request, strength: float) -> list[str]:
        guides = [*request.guides, *self._label_guides(request)]
        sources, count = (
            list(map(self.vocabulary.read, texts)),
            request.settings.candidates or EDIT_DRAFTS,
        )
        longest = self.max_length if _fixed_length(request) is None else None
        layouts, seeds = list[Layout](), draft_seeds(request.seeds, count)
        for index, words in enumerate(sources):
            _fixed_length(request, len(words))  # which refuses tags for another number of words
            ids, most, objections = (
                self.vocabulary.ids(words),
                math.ceil(strength * len(words)),
                None,
            )
            if guides:
                objections = torch.stack([own.objections(ids) for own in guides]).amax(0).numpy()
                most = most if any(own.score(ids) < 0 for own in guides) else 0
            kept = {at for phrase in request.keep for at in find_phrase(words, phrase)}
            # One string's phrases are cut at its commas, as "Dull, Ohio" is.
            kept |= {at + 1 for at in kept if at + 2 in kept and words[at + 1].strip() == ","}
            own_seeds = seeds[index * count : (index + 1) * count]
            layouts += [erase(words, objections, kept, most, seed, longest) for seed in own_seeds]
        with self._drafter(replace(request, guides=guides)) as drafter:
            edits = drafter.best(drafter.fill(layouts, seeds), count, sources)
        pairs = zip(sources, edits, strict=True)
        return [Style.of(source, opens=True).join(words) for source, words in pairs]

    def _lengths(
        self, name: str, request: Request, seeds: Sequence[int], given: int, spare: int = 0
    ) -> list[int]:
        """Draw lengths that leave `spare` words beside the `given` ones, unless one is fixed."""
        exact = _fixed_length(request)
        require_fit(name, given, self.max_length)
        least = given if exact is not None or not given else min(given + spare, self.max_length)
        return self.lengths.draw(seeds, exact, max(1, least))


def _fixed_length(request: Request, words: int | None = None) -> int | None:
    """Return the one length that the request, its tag guides and `words` ask for, if any."""
    lengths = {words, request.length, *(guide.length for guide in request.guides)} - {None}
    if len(lengths) > 1:
        raise InputError(
            f"The tags and the length ask for {' and '.join(map(str, lengths))} words. Give one "
            "tag for each word or punctuation mark."
        )
    return next(iter(lengths), None)

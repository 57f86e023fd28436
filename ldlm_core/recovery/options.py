"""The settings of recovery, once: how a vector is sought, and how an LSTM is trained."""

from typing import Literal

from ldlm_core.config import Settings, setting


class Search(Settings):
    """From a sentence to its vector z, and back."""

    layer: int | None = setting(
        None, "The transformer's block that z is added before; unset is two thirds up", ge=0
    )
    dimension: int | None = setting(
        None, "Size of z; unset takes the model's own, d*", ge=1, le=2**20
    )
    optimiser: Literal["adam", "cg"] = setting("adam", "adam, or cg for conjugate gradient")
    steps: int = setting(200, "Most iterations for one sentence", ge=1, le=10**7)
    learning_rate: float = setting(0.3, "Adam's first rate, which falls linearly", gt=0, le=1000)
    margin: float = setting(0.05, "A sentence is solved once it wins by this many nats", gt=0)
    beams: int = setting(1, "Width of the beam search; 1 is greedy", ge=1, le=100)
    max_tokens: int = setting(100, "Longest sentence taken, and longest written", ge=1, le=10**6)
    seed: int = setting(0, "Seed of z's start", ge=0)
    projection_seed: int = setting(0, "Seed of the random projection", ge=0)


class Training(Settings):
    """A 2-layer LSTM language model."""

    width: int = setting(256, "The LSTM's width d; its d* is 4d", ge=1, le=16_384)
    corpora: tuple[str, ...] = setting(
        ("sst", "e2e"), "Corpora that the vocabulary is made from", min_length=1
    )
    train_on: tuple[str, ...] = setting((), "Corpora that the LSTM learns; unset takes corpora")
    vocabulary: int = setting(
        2048, "Tokens of the byte-level BPE, with the end mark", ge=257, le=10**6
    )
    train_sentences: int = setting(8000, "Training sentences from each corpus, at most", ge=1)
    train_steps: int = setting(1000, "Most steps of training", ge=1, le=10**8)
    train_batch: int = setting(32, "Sentences in a training step", ge=1)
    train_rate: float = setting(0.005, "The peak rate of training", gt=0)
    train_seed: int = setting(0, "Seed of the initial weights and the batches", ge=0, le=2**64 - 1)

"""The stages that handle text: encoding, decoding and scoring, each beside the usual library's."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from ldlm_core.evaluation.metrics import mauve_score
from ldlm_core.evaluation.models import Oracle
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.batching import Rows, batches_by_length
from ldlm_core.models.decoding import STRATEGIES, Strategy, draw_from_nucleus
from notebooks.helpers.benchmark.bench import Bench
from notebooks.helpers.benchmark.timing import Work, alternate, matmul_rate

DECODINGS = ("greedy", "sample", "beam")
USUAL_BATCH = 32


def time_text_stages(bench: Bench, n: int, rounds: int) -> dict[str, Any]:
    """Seconds for n real sentences in each stage, by side. Ours go by their precision."""
    texts = bench.sentences(np.random.default_rng(0).permutation(len(bench.texts))[:n])
    oracle, compute = Oracle(bench.oracle, bench.compute), replace(bench.compute, precision="fp32")
    written: dict[tuple[str, str], list[str]] = {}
    stages = {
        "encoding": {p: partial(own.autoencoder.vectors, texts) for p, own in bench.models.items()}
    }
    stages |= {f"{name}_decoding": _decoders(bench, texts, name, written) for name in DECODINGS}
    with tempfile.TemporaryDirectory() as folder:
        stages |= _readers(
            oracle, texts, bench.oracle.folder, Path(folder), bench.config.mauve_repeats
        )
        seconds, rates = {}, []
        for stage, sides in stages.items():
            rates.append(matmul_rate(compute))
            work = {side: Work(run, 1) for side, run in sides.items()}
            seconds[stage] = alternate(stage, work, rounds, compute)
    rate = float(np.median(rates))
    return {
        "n": len(texts),
        "rounds": rounds,
        "oracle": oracle.name,
        "seconds": {
            p: {k: s[p]["median"] for k, s in seconds.items() if p in s} for p in bench.models
        },
        "sides": seconds,
        "same_sentences": {
            name: float(np.mean(np.equal(written[name, "fp32"], written[name, "generate"])))
            for name in DECODINGS
        },
        "matmul_flops_per_second": rate,
        "share_of_matmul_rate": {
            stage: flops / seconds[stage]["fp32"]["median"] / rate
            for stage, flops in _oracle_flops(oracle, texts).items()
        },
    }


@torch.no_grad()
def by_generate(
    autoencoder: Autoencoder,
    latents: Tensor,
    mask: Tensor,
    strategy: Strategy,
    seeds: Sequence[int] = (),
) -> list[str]:
    """`Autoencoder.decode` through transformers. It samples by our quicker draw, in its favour."""
    end, first = autoencoder.tokenizer.eos_token_id, next(autoencoder.tokenize(["a"]))[0]
    longest = autoencoder.max_length + (strategy.slack is not None)
    uniform = np.array([np.random.default_rng(s).random(longest) for s in seeds], np.float32)

    def draw_and_bound(ids: Tensor, scores: Tensor) -> Tensor:
        if strategy.top_p is not None:
            rows = (ids[:, 1:] != end).all(1).nonzero()[:, 0]
            drawn = draw_from_nucleus(
                scores[rows], strategy.top_p, uniform[rows.tolist(), ids.shape[1]]
            )
            scores[rows, torch.from_numpy(drawn).to(ids.device)] = 1e9
        if strategy.slack is not None:
            scores[:, end].masked_fill_(ids.shape[1] >= mask.sum(1) + strategy.slack, torch.inf)
        return scores

    ids = autoencoder.model.generate(
        encoder_outputs=BaseModelOutput(latents),
        attention_mask=mask.long(),
        logits_processor=[draw_and_bound],
        do_sample=False,
        num_beams=strategy.beams,
        early_stopping=strategy.beams > 1,
        min_length=strategy.min_length,
        max_length=longest,
        no_repeat_ngram_size=strategy.no_repeated_ngram,
        repetition_penalty=strategy.repetition_penalty,
        forced_bos_token_id=first if first in autoencoder.tokenizer.all_special_ids else None,
        forced_eos_token_id=end,
    )
    return autoencoder.detokenize(ids.tolist())


def _decoders(
    bench: Bench, texts: list[str], name: str, written: dict[tuple[str, str], list[str]]
) -> dict[str, Any]:
    """`generate` takes our own batches, and `generate_32` length-sorted ones of 32."""
    autoencoder = bench.models["fp32"].autoencoder
    lengths = autoencoder.latent_lengths(texts)
    ours = list(batches_by_length(lengths, autoencoder.compute.batch_tokens))
    usual = np.split(np.concatenate(ours), range(USUAL_BATCH, len(texts), USUAL_BATCH))
    plans = {p: (own.autoencoder.decode, ours) for p, own in bench.models.items()}
    stock: dict[str, Any] = {"generate": (partial(by_generate, autoencoder), ours)}
    if name != "beam":
        stock["generate_32"] = partial(by_generate, autoencoder), usual

    def prepared(side: str, decode: Any, batches: list[Rows]) -> Callable[[], None]:
        tokens = [autoencoder.token_batch([texts[row] for row in rows]) for rows in batches]
        inputs = [
            (autoencoder.encode(ids, mask), mask, STRATEGIES[name], rows)
            for (ids, mask), rows in zip(tokens, batches, strict=True)
        ]

        def run() -> None:
            written[name, side] = [text for batch in inputs for text in decode(*batch)]

        return run

    return {side: prepared(side, *plan) for side, plan in (plans | stock).items()}


def _readers(
    oracle: Oracle, texts: list[str], source: Path, scratch: Path, repeats: int
) -> dict[str, Any]:
    from mauve.compute_mauve import get_features_from_input

    (folder := scratch / "gpt2").symlink_to(source)  # mauve-text goes by the name
    device = oracle.compute.device.index if oracle.compute.device.type == "cuda" else -1

    def theirs(some: list[str]) -> Any:
        return get_features_from_input(None, None, some, str(folder), 1024, device, "p", 1)

    theirs(texts[:1])  # loads its model
    features = oracle.features(texts)
    others = features + np.random.default_rng(0).normal(0, 0.1, features.shape).astype(np.float32)
    return {
        "oracle_features": {
            "fp32": partial(oracle.features, texts),
            "mauve_text": partial(theirs, texts),
        },
        "oracle_perplexity": {"fp32": partial(oracle.surprise, texts)},
        "mauve_clustering": {"fp32": partial(mauve_score, features, others, repeats)},
    }


def _oracle_flops(oracle: Oracle, texts: list[str]) -> dict[str, int]:
    """Of the matrix products on real tokens."""
    tokens = sum(map(len, oracle.token_ids(texts, oracle.positions - 1)))
    layers = (m for m in oracle.model.base_model.modules() if not isinstance(m, nn.Embedding))
    body = sum(w.numel() for layer in layers for w in layer.parameters(False) if w.ndim == 2)
    head = oracle.model.get_output_embeddings().weight.numel()
    return {"oracle_features": 2 * tokens * body, "oracle_perplexity": 2 * tokens * (body + head)}

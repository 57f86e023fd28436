"""Give datasets, models, variants and columns the names that the book's readers see."""

from book.helpers.published import GRID, MATRIX
from ldlm_core.evaluation.scores import HEADINGS

_KNOWN = {
    "e2e": "E2E",
    "sst": "SST",
    "yelp": "Yelp",
    "bart_small": "BART-small",
    "bart_base": "BART-base",
    "t5_small": "T5-small",
    "t5_base": "T5-base",
    "gpt2": "GPT-2",
    "gpt2-large": "GPT-2 Large",
    "distilgpt2": "DistilGPT-2",
    "distilbert": "DistilBERT",
    "bert": "BERT",
    "nearest_token": "nearest tokens",
    "fitted_gaussian": "fitted Gaussian",
    "plain_writer": "plain writer",
    "frozen_decoder": "frozen decoder",
    "pure_noise": "pure noise",
    "reference": "real text",
    "baseline": "fine-tuned GPT-2",
    "lora": "LoRA",
    "encoder_m": "Encoder-decoder, million parameters",
    "denoiser_m": "Denoiser, million parameters",
    "task[T.sst]": "SST, against E2E",
    "training_seed": "Training seed",
    "sampling_steps": "Sampling steps",
    "exact_match": "Exact match",
    "round_trip": "Exact round trips",
    "latent_shift": "Shift of the latents",
    "writer_penalty": "Repetition penalty",
    "contradictions": "Contradictions ↓",
    "dim": "Denoiser's width",
    "obeyed": "Obeyed",
    "bleu": "BLEU",
    "seeds": "Training seeds",
    "nll_ratio": "NLL, over real text's",
    "tags_obeyed": "Tags obeyed",
    "value_stated": "Value stated",
    "one_sentence": "One sentence",
    "size": "models",
    "mauve_sd": "its s.d.",
    "seconds_sd": "its s.d.",
    "computed_in": "Precision",
    **{pair: pair.replace("/", " / ") for pair in MATRIX},  # so that they can wrap
    "larger encoder": "larger encoder-decoder",
    "T5 for BART": "T5 in place of BART",
    "LoRA": "LoRA on the encoder",
    "doublings": "A doubling of the denoiser",
    "grid": "study",
    "task": "corpus",
    "mauve_floor": "its floor",
    "judge_mauve_floor": "its floor",
    "mauve_validation": "MAUVE, validation",
    "mauve_1000": "MAUVE at n = 1,000",
    "sense": "Makes sense",
    "twice": "Asked-for word twice ↓",
    "stutter": "Stutter ↓",
    "validation_perplexity": "Validation perplexity",
    "training_sentences": "Training sentences",
}
# These are apart from the others, because "laptop" also names a preset.
_GRIDS = {GRID: "the thesis", "answers": "our main study", "laptop": "our pilot study"}


def name(short: object) -> str:
    """Return the display name of an identifier, or the identifier itself if it has none."""
    return (_KNOWN | HEADINGS).get(str(short), str(short))


def grid_name(grid: object) -> str:
    """Return what the book calls a grid, such as "our main study"."""
    return _GRIDS.get(str(grid), f"the grid {grid}")


def heading(short: object) -> str:
    """Return the display name of a column or an axis, with a capital letter."""
    words = name(short)
    return words if words in ("n", "p", "d*") else words[:1].upper() + words[1:]

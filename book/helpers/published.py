"""Load the published results of Dolman (2023), whose tables are transcribed in thesis/."""

from importlib import resources
from typing import Any

import pandas as pd

from book.helpers.factorial import with_factors

GRID = "published"
# Section 4.2: how often LoRA won, out of 15 pairs of models × 5 sampling seeds.
LORA_WIN_RATES = {"mauve": 0.44, "perplexity": 0.40, "diversity": 0.53, "memorisation": 0.57}
# Table A.1, under our settings' names. The thesis's sampler visits all of its 1,000 timesteps.
SETTINGS: dict[str, Any] = {
    "max_length": 64,
    "schedule": "linear",
    "loss": "l1",
    "optimiser": "adamw",
    "learning_rate": 1e-4,
    "batch_size": 64,
    "warmup_steps": 1000,
    "weight_decay": 0.01,
    "dropout": 0.1,
    "gradient_clip": 1.0,
    "ema_decay": 0.9999,
    "steps": 50_000,
    "sampling_steps": 1000,
}
# Section 4.4, in seconds.
COEFFICIENTS = {"task[T.sst]": -3.2, "lora": 8.8, "encoder_m": 0.47, "denoiser_m": 4.8}
R_SQUARED = 0.91

# In millions, rounded as in Table 4.1 and section 4.3.
_ENCODERS = {"t5_small": 60, "bart_small": 70, "bart_base": 140}
_DENOISERS = {(384, 10): 46, (512, 10): 81, (512, 11): 88, (640, 10): 126, (640, 11): 137}
MATRIX = ["negative/negative", "negative/positive", "positive/negative", "positive/positive"]
_MATCHING, _CROSSED = MATRIX[::3], MATRIX[1:3]


def cells() -> pd.DataFrame:
    """Join the thesis's Tables A.2, A.3 and 4.6, in the form of `Study.cells`."""
    table = _read("table-a2").merge(_read("table-a3"), how="left").merge(_read("table-4-6"))
    sizes = zip(table["dim"], table["layers"], strict=True)
    return with_factors(table).assign(
        grid=GRID,
        decoder="frozen",
        encoder_m=table["encoder"].map(_ENCODERS),
        denoiser_m=[_DENOISERS[size] for size in sizes],
        class_alignment=class_alignment(table),
        steps=SETTINGS["steps"],
        batch_size=SETTINGS["batch_size"],
        run_oracle="gpt2-large",
    )


def class_alignment(cells: pd.DataFrame) -> "pd.Series[float]":
    """Divide the mean MAUVE where a label and a class agree by the mean where they differ."""
    return cells[_MATCHING].mean(axis=1) / cells[_CROSSED].mean(axis=1)


def lstm_perplexities() -> pd.DataFrame:
    """Load the development perplexities from Table 1 of Subramani et al. (2019)."""
    return _read("subramani-table-1")


def real_text() -> pd.DataFrame:
    """Load real text's scores from the thesis's Table A.2, indexed by task."""
    return _read("table-a2-reference").set_index("task")


def _read(name: str) -> pd.DataFrame:
    with (resources.files(__package__) / "thesis" / f"{name}.csv").open() as file:
        return pd.read_csv(file)

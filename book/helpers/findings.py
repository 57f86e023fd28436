"""State the study's answer and its findings once, for both the README and the book's front page.

The chapters show the evidence, and assert what each verdict claims.
"""

import pandas as pd
import statsmodels.formula.api as smf

from book.helpers import flow_study, published
from book.helpers.factorial import Interval, contrast, regression_cells
from book.helpers.replication import SMALL, THESIS, headline
from book.helpers.study import Study

MAUVES = ["mauve", "judge_mauve"]


def answer(study: Study) -> str:
    """Say how our best-scored copy of the thesis's baseline compares with the published one."""
    cells = headline(study).baselines().set_index(["by", "task"])
    if SMALL not in cells.index:
        raise ValueError("A full-size cell has been scored, so this answer must be rewritten.")
    ours, theirs = cells.loc[SMALL], cells.loc[THESIS]
    share = (ours.steps * ours.batch_size / (theirs.steps * theirs.batch_size)).max()
    small, large = (own["denoiser_m"].max() for own in (ours, theirs))
    return (
        f"With {share:.0%} of the thesis's training, and a denoiser of {small:.0f} million "
        f"parameters in place of {large:.0f} million, its method scores a MAUVE of "
        f"{ours.mauve['sst']:.2f} against the published {theirs.mauve['sst']} on film reviews "
        f"(SST), and {ours.mauve['e2e']:.2f} against {theirs.mauve['e2e']} on restaurant "
        "descriptions (E2E)."
    )


def main_study(study: Study, decoder: str = "tuned") -> pd.DataFrame:
    """Return the main study's models that have a frozen encoder, as one decoder writes them."""
    cells = regression_cells(study.cells)
    return cells[(cells["grid"] == "answers") & (cells["decoder"] == decoder)]


def deeper_bart(study: Study, metric: str) -> Interval:
    """Estimate what six blocks gain over two, for BART-base with its tuned decoder."""
    cells = main_study(study).query("encoder == 'bart_base'")
    return contrast(smf.ols(f"{metric} ~ C(layers)", cells).fit(), {"C(layers)[T.6]": 1})


def table(study: Study) -> pd.DataFrame:
    """Tabulate each of the thesis's changes, with its effect there and ours by both MAUVEs."""

    def theirs(effect: str) -> Interval:
        return study.effect(effect, grid=published.GRID)

    def ours(effect: str, decoder: str = "tuned") -> list[Interval]:
        return [study.effect(effect, metric, decoder=decoder) for metric in MAUVES]

    flow = flow_study.effects(flow_study.models(study))
    lora = flow.loc["LoRA, stable objective"]
    rows = {
        "A larger encoder-decoder": [
            theirs("larger encoder"),
            *ours("larger encoder"),
            "Not shown in general. This is one pair, T5-base and T5-small, and the smaller failed",
        ],
        "A larger encoder, with no decoder": [
            "not tried",
            *flow.loc["A larger encoder, in the mean", MAUVES],
            "No gain, over three families of encoders. This is for the flow model on E2E",
        ],
        "A larger denoiser": [
            theirs("doubled denoiser"),
            *(deeper_bart(study, metric) for metric in MAUVES),
            "Probably a small gain. Ours is for three times the depth on BART, and the thesis's "
            "for twice the size",
        ],
        "A doubled denoiser, with no decoder": [
            "not tried",
            *flow.loc["A doubled denoiser, at equal steps", MAUVES],
            "It helps at equal steps, but no gain shows at equal time. This is for the flow model "
            "on E2E",
        ],
        "T5 for BART, frozen decoders": [
            theirs("T5 for BART"),
            *ours("T5 for BART", "frozen"),
            "It harms, as in the thesis",
        ],
        "T5 for BART, tuned decoders": [
            "not tried",
            *ours("T5 for BART"),
            "No sign, since the two MAUVEs disagree",
        ],
        "LoRA on the encoder": [
            theirs("LoRA"),
            *lora[MAUVES],
            f"{lora['answer']}. Ours is for the flow model on E2E, and not for the thesis's",
        ],
    }
    columns = ["The thesis's tables", "Ours, by GPT-2", "Ours, by BERT", "Verdict"]
    texts = {change: list(map(str, row)) for change, row in rows.items()}
    return pd.DataFrame.from_dict(texts, orient="index", columns=columns).rename_axis("Change")

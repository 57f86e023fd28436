"""The benchmark's records as tables."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ldlm_core.evaluation.scores import heading

Record = Mapping[str, Any]


def speedup_table(speed: Record) -> pd.DataFrame:
    default, generation = speed["setting"]["default_precision"], speed["generation"]
    titles = {
        "train_fp32": "Training step, fp32",
        "train": f"Training step, default precision ({default})",
        "sample_fp32": "Sampling step, fp32",
        "sample": f"Sampling step, default precision ({default})",
        "generate": f"{generation['n']:,} sentences in {generation['sampling_steps']} steps, "
        f"{generation['decoding']} decoding (baseline extrapolated)",
    }
    repeats = ("train", "sample") if default == "fp32" else ()
    ratios = {
        titles[k]: f"{ratio:.1f}×" for k, ratio in speed["speedup"].items() if k not in repeats
    }
    return pd.Series(ratios).to_frame("Over the baseline")


def step_table(speed: Record) -> pd.DataFrame:
    steps = {
        ("train", "Training step"): speed["training_step"],
        ("sample", "Sampling step, one sentence"): speed["sampling_step_per_sentence"],
    }
    shares = speed.get("share_of_matmul_rate", {})  # the GPU check has none
    rows = {
        (title, "published procedure" if side == "baseline" else f"ours, {side}"): {
            "Seconds: median (range)": _with_range(seconds),
            "Working memory, GB": round(step["working_memory_gb"][side], 2),
            "Share of torch.mm's rate": f"{shares[side][key]:.0%}" if side in shares else None,
        }
        for (key, title), step in steps.items()
        for side, seconds in step["seconds"].items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").dropna(axis=1, how="all")


def text_stage_table(speed: Record) -> pd.DataFrame:
    """A column for each side. A library's shows how many times as long it takes as ours in fp32."""
    stages = speed["text_stages"]
    titles = {"generate": "generate(), our batches", "generate_32": "generate(), batches of 32"}
    titles |= {"mauve_text": "mauve-text", "fp32": "Ours, fp32", "bf16": "Ours, bf16"}
    rows = {}
    for stage, sides in stages["sides"].items():
        row = rows[stage.replace("_", " ").capitalize().replace("Mauve", "MAUVE")] = dict[
            str, str
        ]()
        for side, seconds in sides.items():
            ratio = f" ({seconds['median'] / sides['fp32']['median']:.1f}×)"
            row[titles[side]] = f"{seconds['median']:.1f}" + ratio * (side not in stages["seconds"])
        if share := stages["share_of_matmul_rate"].get(stage):
            row["Our share of torch.mm's rate"] = f"{share:.0%}"
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(
        f"Seconds for {stages['n']} sentences"
    )


def scale_table(scale: Record) -> pd.DataFrame:
    rows = {
        f"{side['sentences']:,} sentences": {
            "Cache, GB": round(side["cache_gb"], 1),
            "Seconds a step: median (range)": _with_range(side["seconds_per_step"]),
            "Peak process size, GB": round(side["peak_process_gb"], 2),
        }
        for side in scale["training"].values()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def sampling_memory_table(scale: Record) -> pd.DataFrame:
    memory = scale["sampling_working_memory_gb"]
    rows = {f"{int(n):,} sentences": round(gigabytes, 3) for n, gigabytes in memory.items()}
    return pd.Series(rows).to_frame("Working memory in sampling, GB")


def curve_table(curve: Record) -> pd.DataFrame:
    points = {(point["decoding"], point["sampling_steps"]): point for point in curve["points"]}
    rows = {
        setting: {
            heading("mauve"): "{mauve:.3f} ± {mauve_sd:.3f}".format(**row)
            if "mauve" in row
            else None,
            heading(
                "perplexity_median"
            ): "{perplexity_median:.1f} ± {perplexity_median_sd:.1f}".format(**row),
            heading("diversity"): f"{row['diversity']:.3f}",
            heading("memorisation"): f"{row['memorisation']:.3f}",
            "Seconds": f"{row['seconds']:.0f}" if "seconds" in row else None,
        }
        for setting, row in {**points, ("real text", ""): curve["reference"]}.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["Decoding", "Steps"])


def _with_range(seconds: Mapping[str, float]) -> str:
    return "{median:.3g} ({min:.3g} to {max:.3g})".format(**seconds)

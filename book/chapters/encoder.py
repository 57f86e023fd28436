# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Does the kind of encoder matter?
#
# T5 {cite:p}`raffel2020` is an encoder-decoder like BART, but it was pretrained differently. BART learnt to
# restore its whole input. T5 learnt to fill gaps, and also to translate, summarise and answer questions,
# each when a prefix tells it to. The thesis that this book rebuilds {cite:p}`dolman2023` replaced BART-small with T5-small. [MAUVE](metrics.ipynb),
# its score for how closely samples resemble real text, fell, and many of the samples were in German.
#
# We repeat the swap on film reviews (SST) and restaurant descriptions (E2E), with [two grids of models](comparing.ipynb): a pilot study, and our main study,
# which we quote unless we say otherwise. We compute MAUVE by the features of GPT-2 and of BERT (the *judge*), and give each effect with its 95% interval.
# The decoder is either *frozen* as it was pretrained, as in the thesis, or *tuned* on imperfect latents. The judge's MAUVE is left empty on E2E:
# that corpus's test text has a different distribution from its training text, so the judge fails even real text.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import charts, page, published
from book.helpers.chapter import open_study, require
from book.helpers.factorial import regression_cells
from notebooks.helpers import displays

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
swap = "T5 for BART"

# %% [markdown] tags=["conclusion"]
# **T5 scores worse than BART mostly because of its frozen decoder.** On SST with frozen decoders, replacing BART with T5 changes MAUVE by {eval}`study.effect(swap, decoder="frozen")` according to GPT-2, and by
# {eval}`study.effect(swap, "judge_mauve", decoder="frozen")` according to BERT. With tuned decoders, GPT-2 still finds a small drop,
# {eval}`study.effect(swap)`, and BERT finds none: {eval}`study.effect(swap, "judge_mauve")`. So the two MAUVEs don't agree on the sign of the effect, but they agree on a bound:
# with a tuned decoder, T5 loses at most {eval}`-study.effect(swap).low`.

# %%
page.effects(
    study.effects("T5 for BART", "mauve", "judge_mauve"), "The change in MAUVE from BART to T5"
)

# %% [markdown] tags=["conclusion"]
# We compare T5-base with BART-base, which has less than two thirds as many parameters, so the comparison should favour T5. With tuned decoders, GPT-2's and BERT's intervals don't overlap, so more seeds
# are unlikely to reconcile them. The two [are sensitive to different faults](seeing.ipynb), and choosing between them would take human evaluation.
#
# By GPT-2's MAUVE, the pilot study also shows a drop with frozen decoders, and none with tuned ones. By BERT's, all of its frozen decoders score near zero,
# so BERT can't rank them.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
thesis = study.effect(swap, grid="published")
frozen = [study.effect(swap, metric, decoder="frozen") for metric in ("mauve", "judge_mauve")]
frozen += [study.effect(swap, grid="laptop", task=k, decoder="frozen") for k in ("sst", "e2e")]
assert all(effect.high < 0 for effect in [*frozen, thesis])
assert frozen[0].estimate / 2 < study.effect(swap).estimate
by_bert = study.effect(swap, "judge_mauve")
assert study.effect(swap).high < min(0, by_bert.low) and by_bert.low > -0.05
assert study.effect(swap, grid="laptop").high > 0
assert study.cells.query("grid == 'laptop' and decoder == 'frozen'")["judge_mauve"].max() < 0.1
sizes = study.cells.groupby("encoder")["encoder_m"].first()
assert sizes["bart_base"] < 2 / 3 * sizes["t5_base"]

# %% [markdown]
# ## The language
#
# We run a language identifier on every sample. If the tuned decoder writes English from the same latents, then the denoiser, which generated them,
# was never at fault.

# %%
cells = regression_cells(study.cells)
page.figure(
    charts.lines(cells, "encoder", "english", by="decoder", across="task"),
    "The fraction of samples that are English. Each point is one model.",
)
worst = cells.sort_values("english")["run"].iloc[0]
require(study.runs["tune_decoder"][worst], f"tuned decoder for {worst}")
both = zip(study.first(worst, 3, "frozen_decoder"), study.first(worst, 3), strict=True)
page.sentences(
    [pair for texts in both for pair in zip(("frozen", "tuned"), texts, strict=True)],
    f"The first latents of {worst}, the run with the least English, as each decoder writes them.",
)

# %% [markdown]
# ## T5 writes German from real sentences too
#
# The thesis suggests that a sentence and its German translation lie close together in T5's latent space,
# so that the denoiser's small errors tip one into the other. The notebook
# `latent_diagnostics.ipynb` tests this directly, by leaving the denoiser out. It encodes a real sentence, damages its latent by a known
# amount or not at all, and decodes it.

# %%
clean = {}
for record in study.records("diagnostics").values():
    clean[record["encoder"]] = record["conditions"][0]
    page.figure(
        displays.round_trips_under_damage(record),
        f"Round trips through {record['encoder']} on {record['dataset']}, when latents are noised "
        "or reduced to their first principal components. Bands are 95% intervals.",
    )

# %% [markdown] tags=["conclusion"]
# From undamaged latents, {eval}`f"{clean['t5_small']['not_english']:.0%}"` of what T5-small writes is not English, and
# no diffusion is involved. T5 was trained to translate, and with no prefix to name the task its decoder has to
# guess what is wanted. Fine-tuning the decoder teaches it the task. BART reconstructs
# {eval}`f"{clean['bart_base']['exact_match']:.0%}"` of the sentences exactly, but not from only a few of its latents'
# principal components. So a denoiser narrower than about 384 dimensions can't represent those latents.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert clean["t5_small"]["not_english"] > 0.2 > 0.01 > clean["bart_base"]["not_english"]
kept = pd.DataFrame(study.record("diagnostics/sst-bart_base")["conditions"]).set_index("level")
assert kept.exact_match[384] > 0.95 > kept.exact_match[256] > 0.1 > kept.exact_match[128]

# %% [markdown]
# ## What the decoder does alone
#
# A good score could come from the tuned decoder, and not from the denoiser. To check, we give that decoder pure noise in place of the denoiser's latents.

# %%
on_sst = study.runs.query("dataset == 'sst' and not lora")[["grid", "encoder"]].dropna()
texts = study.scores.reset_index().join(on_sst, on="run", how="inner")
texts = texts[~texts["run"].str.startswith("control-")]
require(len(texts), "model of SST with a frozen encoder")
mauves = list(texts.filter(["mauve", "judge_mauve"]))
means = texts.pivot_table(mauves, ["grid", "encoder", "variant"])
page.table(
    means[mauves],
    'MAUVE on SST, as the mean over denoiser sizes and seeds. Rows marked "model" decode the '
    "denoiser's latents with the tuned decoder.",
)

# %% [markdown] tags=["conclusion"]
# **In the pilot study, BART's tuned decoder does about as well from pure noise as from the denoiser's latents**: a MAUVE of {eval}`means.mauve["laptop", "bart_base", "pure_noise"]` against
# {eval}`means.mauve["laptop", "bart_base", "model"]`. At this size, BART's score comes from its decoder. T5-base gains most from its denoiser.
#
# **In the main study, BERT sees a gain from the denoiser that GPT-2 hardly does.** By BERT's MAUVE, BART gets
# {eval}`means.judge_mauve["answers", "bart_base", "model"]` with the denoiser against {eval}`means.judge_mauve["answers", "bart_base", "pure_noise"]` from noise. By GPT-2's, it gets
# {eval}`means.mauve["answers", "bart_base", "model"]` against {eval}`means.mauve["answers", "bart_base", "pure_noise"]`. T5-small gains next to nothing from its
# denoiser by either MAUVE, while T5-base gains much.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
lift = means.xs("model", level="variant") - means.xs("pure_noise", level="variant")
laptop, answers = lift.loc["laptop"], lift.loc["answers"]
assert laptop.loc["bart_base"].abs().max() < 0.1 and (laptop.idxmax() == "t5_base").all()
assert answers["judge_mauve"]["bart_base"] > 0.25 and 0 < answers["mauve"]["bart_base"] < 0.1
assert answers.loc["t5_small"].max() < 0.07 and answers.loc["t5_base"].min() > 0.15

# %% tags=["hide-input"]
small = published.cells().query(
    "encoder != 'bart_base' and dim == 512 and layers == 10 and lora == 0"
)
page.table(
    small.set_index(["task", "encoder"])[["mauve", "diversity", "memorisation", "perplexity"]],
    "BART-small and T5-small in the thesis's Table 4.4. Mixing languages makes n-grams rarer, "
    "which inflates T5's diversity.",
    page.PUBLISHED,
)

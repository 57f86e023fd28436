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
# # Does the label steer the text?
#
# Control is the reason for trying diffusion on text. On SST the denoiser is shown each sentence's
# sentiment, and in sampling we choose it. The thesis finds that this works, that LoRA doesn't improve
# it, and that T5 harms it.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from scipy import stats

from book.helpers import charts, page, published
from book.helpers.chapter import open_study, require
from book.helpers.factorial import effects

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
tuned = study.cells.query("grid == 'answers' and decoder == 'tuned'").dropna(
    subset="label_agreement"
)
real = study.scores.label_agreement[tuned["run"].iloc[0], "reference"]


def obeyed(change, **fit):
    return study.effect(change, "label_agreement", **fit)


# %% [markdown] tags=["conclusion"]
# **Yes, but weakly.** A classifier finds the requested label in {eval}`f"{tuned.label_agreement.mean():.0%}"` of our samples, where
# chance is 50% and real text gets {eval}`f"{real:.0%}"`. A larger encoder adds at most
# {eval}`obeyed("larger encoder").high` to that share, and a doubled denoiser at most {eval}`obeyed("doubled denoiser").high`.

# %%
require("label_agreement" in study.cells, "labelled samples that a classifier has scored")
metrics = ["label_agreement", "class_alignment"]
measures = study.with_published.melt(["grid", "decoder"], metrics, "metric").dropna()
intervals = measures.groupby(["metric", "grid", "decoder"])["value"].agg(["size", "mean", "sem"])
half = intervals.pop("sem") * stats.t.ppf(0.975, intervals["size"] - 1)
intervals = intervals.assign(low=intervals["mean"] - half, high=intervals["mean"] + half)
page.table(intervals, "Control, as the mean over models with its 95% interval.", page.BOTH)

# %% [markdown]
# The thesis's measure is [class alignment](metrics.ipynb), which is 1 when the label does nothing. It also moves with topic
# and style, and from one small draw a model can beat real text by chance. The classifier's count is the sharper test.
#
# ## What changes it

# %%
on_agreement = effects(study.cells, "label_agreement")
require(len(on_agreement), "grid from which to estimate an effect on label agreement")
page.figure(
    charts.forest(on_agreement),
    "Effects on the share of labels obeyed. An effect within the grey band is too small to matter.",
)
page.figure(
    charts.forest(effects(study.with_published, "class_alignment"), margin=0),
    "Effects on class alignment.",
    page.BOTH,
)

# %% [markdown] tags=["conclusion"]
# **If T5-base harms control, it is by little**: {eval}`obeyed("T5 for BART")` against BART, and {eval}`obeyed("T5 for BART", decoder="frozen")` through
# frozen decoders. The laptop grid's frozen decoders do show a harm, {eval}`obeyed("T5 for BART", grid="laptop", decoder="frozen")`, and the
# thesis's own tables are too noisy to: {eval}`study.effect("T5 for BART", "class_alignment", grid="published")` of class alignment.
#
# Through frozen decoders, the larger encoder is obeyed more: {eval}`obeyed("larger encoder", decoder="frozen")`. In the laptop grid, LoRA adds at most
# {eval}`obeyed("LoRA", grid="laptop").high`. A model's share is counted on 200 sentences, so chance alone moves it by about 0.03. More
# `class_samples` would narrow these intervals more cheaply than more seeds.
#
# No grid uses guidance. [With it](tuned.ipynb), or with [a guide on a sentence's vector](sentence.ipynb), labels are obeyed far more often.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (intervals.low["label_agreement"] > 0.5).all() and tuned.label_agreement.max() < real
assert intervals.low["class_alignment", "published", "frozen"] > 1
assert obeyed("larger encoder", decoder="frozen").low > 0
assert all(obeyed("T5 for BART", decoder=k).is_within(0.1) for k in ("frozen", "tuned"))
assert obeyed("T5 for BART", grid="laptop", decoder="frozen").high < 0
assert study.effect("T5 for BART", "class_alignment", grid="published").high > 0
assert study.samples(tuned["run"].iloc[0]).query("variant == 'model'")["label"].count() == 200

# %% tags=["hide-input"]
require("class_alignment" in study.cells, "model that was trained with labels")
run = study.cells.dropna(subset="class_alignment")["run"].iloc[-1]
labels = study.samples(run)["label"].dropna().unique()
page.sentences(
    [(label, text) for label in labels for text in study.first(run, 3, label=label)],
    f"The first samples of {run} under each label, from the same noise.",
)
main = published.cells().query("task == 'sst' and dim == 512 and layers == 10")
page.table(
    main.set_index(["encoder", "lora"])[[*published.MATRIX, "class_alignment"]],
    "The thesis's Tables 4.3 and 4.5: MAUVE of a requested label / a real class.",
    page.PUBLISHED,
)

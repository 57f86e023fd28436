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
# Controlled generation is the reason for trying diffusion on text. On SST, a corpus of film reviews, the denoiser is trained with each sentence's
# sentiment label, and in sampling we choose that label. The thesis that this book rebuilds {cite:p}`dolman2023` finds that this works, that fine-tuning the
# encoder with LoRA doesn't improve it, and that replacing BART with T5 harms it.
#
# We test this with [two grids of models](comparing.ipynb): a pilot study, and our main study, which we quote unless we say otherwise.
# The decoder is *tuned* on imperfect latents, unless we say that it is *frozen* as it was pretrained, as in the thesis. A label is *obeyed* when
# a sentiment classifier gives it to the sample, and each effect comes with its 95% interval.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from scipy import stats

from book.helpers import charts, page, published
from book.helpers.chapter import open_study, require
from book.helpers.factorial import effects, regression_cells

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
tuned = regression_cells(study.cells).query("grid == 'answers' and decoder == 'tuned'")
real = study.scores.label_agreement[tuned["run"].iloc[0], "reference"]


def obeyed(change, **fit):
    return study.effect(change, "label_agreement", **fit)


# %% [markdown] tags=["conclusion"]
# **The label steers the text, but weakly.** The classifier finds the requested label in {eval}`f"{tuned.label_agreement.mean():.0%}"` of our samples, where
# chance is 50% and real text gets {eval}`f"{real:.0%}"`. A larger encoder adds at most
# {eval}`obeyed("larger encoder").high` to that fraction, and a doubled denoiser at most {eval}`obeyed("doubled denoiser").high`.

# %%
require("label_agreement" in study.cells, "labelled samples that a classifier has scored")
metrics = ["label_agreement", "class_alignment"]
measures = regression_cells(study.with_published).melt(["grid", "decoder"], metrics, "metric")
measures = measures.dropna()
intervals = measures.groupby(["metric", "grid", "decoder"])["value"].agg(["size", "mean", "sem"])
half = intervals.pop("sem") * stats.t.ppf(0.975, intervals["size"] - 1)
intervals = intervals.assign(low=intervals["mean"] - half, high=intervals["mean"] + half)
page.table(
    intervals,
    "Two measures of control, each as the mean over models with its 95% interval.",
    page.BOTH,
)

# %% [markdown]
# The thesis's measure is [class alignment](metrics.ipynb): the samples' similarity (MAUVE) to real text of the requested class, divided by their similarity to
# the other class. It is 1 when the label does nothing. It also moves with topic and style, and on one small sample a model can beat real text by chance.
# The fraction of labels obeyed is the more sensitive test.
#
# ## What changes it

# %%
on_agreement = effects(study.cells, "label_agreement")
require(len(on_agreement), "grid from which to estimate an effect on label agreement")
page.figure(
    charts.forest(on_agreement),
    "Effects on the fraction of labels obeyed. An effect within the grey band is too small to "
    "matter.",
)
page.figure(
    charts.forest(effects(study.with_published, "class_alignment"), margin=0),
    "Effects on class alignment.",
    page.BOTH,
)

# %% [markdown] tags=["conclusion"]
# **If T5-base harms control, it is by little.** Replacing BART with it changes the fraction of labels obeyed by {eval}`obeyed("T5 for BART")` with tuned decoders, and by {eval}`obeyed("T5 for BART", decoder="frozen")` with
# frozen ones. The pilot study's frozen decoders do show a harm: {eval}`obeyed("T5 for BART", grid="laptop", decoder="frozen")`. The
# thesis's own tables are too noisy to show one: there, class alignment changes by {eval}`study.effect("T5 for BART", "class_alignment", grid="published")`.
#
# With frozen decoders, the larger encoder raises the fraction obeyed by {eval}`obeyed("larger encoder", decoder="frozen")`. LoRA changes it by
# {eval}`obeyed("LoRA")` with tuned decoders, and by {eval}`obeyed("LoRA", decoder="frozen")` with frozen ones, so neither shows a gain. Each model's fraction is measured on 200 sentences, so chance alone moves it by about 0.03. Generating more labelled
# sentences (the setting `class_samples`) would narrow these intervals more cheaply than training more seeds.
#
# No grid uses classifier-free guidance. [With that guidance](tuned.ipynb), or with [a small classifier that steers a single vector for the sentence](sentence.ipynb), labels are obeyed far more often.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (intervals.low["label_agreement"] > 0.5).all() and tuned.label_agreement.max() < real
assert intervals.low["class_alignment", "published", "frozen"] > 1
assert obeyed("larger encoder", decoder="frozen").low > 0
assert all(obeyed("LoRA", decoder=k).low < 0 for k in ("frozen", "tuned"))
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
    "The thesis's Tables 4.3 and 4.5. A column named for two labels gives the MAUVE of samples "
    "for the first label against real text of the second.",
    page.PUBLISHED,
)

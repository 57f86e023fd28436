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
from ldlm_core.study import session

session.use_helpers()

from scipy import stats

from book.helpers import charts, page, published
from book.helpers.chapter import open_study
from book.helpers.factorial import effects

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
tuned = study.cells.query("grid == 'laptop' and decoder == 'tuned'").dropna(
    subset="label_agreement"
)
real = study.scores.label_agreement[tuned["run"].iloc[0], "reference"]

# %% [markdown] tags=["conclusion"]
# **Yes, but weakly.** A classifier finds the requested label in {eval}`f"{tuned.label_agreement.mean():.0%}"` of our samples, where
# chance is 50% and real text gets {eval}`f"{real:.0%}"`. A larger encoder raises that share by
# {eval}`study.effect("larger encoder", "label_agreement")`. A larger denoiser doesn't move it.

# %%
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
page.figure(
    charts.forest(effects(study.cells, "label_agreement")),
    "Effects on the share of labels obeyed. The band is what counts as nothing.",
)
page.figure(
    charts.forest(effects(study.with_published, "class_alignment"), margin=0),
    "Effects on class alignment.",
    page.BOTH,
)

# %% [markdown] tags=["conclusion"]
# T5 obeys less than BART through a frozen decoder, {eval}`study.effect("T5 for BART", "label_agreement", decoder="frozen")`, and
# through a tuned one {eval}`study.effect("T5 for BART", "label_agreement")`. LoRA adds at most
# {eval}`study.effect("LoRA", "label_agreement").high`. The thesis's own tables are too noisy to show that T5 harms control:
# {eval}`study.effect("T5 for BART", "class_alignment", grid="published")`.
#
# The [answers grid's first cells](comparing.ipynb) obey {eval}`f"{intervals['mean']['label_agreement', 'answers', 'tuned']:.0%}"` of their
# labels. They are too few to say what changes that. No grid uses guidance. [With it](tuned.ipynb), or with [a guide on a sentence's vector](sentence.ipynb), labels are obeyed far more often.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (
    intervals.low["label_agreement", "laptop"] > 0.5
).all() and tuned.label_agreement.max() < real
assert intervals.low["label_agreement", "answers", "tuned"] > 0.5
assert study.effect("larger encoder", "label_agreement", grid="answers").low < 0
assert intervals.low["class_alignment", "published", "frozen"] > 1
assert study.effect("larger encoder", "label_agreement").low > 0
assert study.effect("doubled denoiser", "label_agreement").is_within(0.05)
assert study.effect("T5 for BART", "label_agreement", decoder="frozen").high < 0
assert study.effect("T5 for BART", "class_alignment", grid="published").high > 0

# %% tags=["hide-input"]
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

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
# T5 {cite:p}`raffel2020` is an encoder-decoder like BART, with another upbringing. BART learnt to
# restore its whole input. T5 learnt to fill gaps, and also to translate, summarise and answer questions,
# each when a prefix tells it to. The thesis put T5-small in BART-small's place. MAUVE fell, and many of
# the samples were in German.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from book.helpers import charts, page, published
from book.helpers.chapter import open_study, require

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
swap = "T5 for BART"

# %% [markdown] tags=["conclusion"]
# **Most of T5's loss is its frozen decoder's.** On SST it changes MAUVE by {eval}`study.effect(swap, decoder="frozen")` by GPT-2, and by
# {eval}`study.effect(swap, "judge_mauve", decoder="frozen")` by BERT. With the decoder tuned, GPT-2 still finds a small loss,
# {eval}`study.effect(swap)`, and BERT finds none: {eval}`study.effect(swap, "judge_mauve")`. So the judges agree on no sign, but on a bound:
# tuned T5 loses at most {eval}`-study.effect(swap).low`.

# %%
page.effects(study.effects("T5 for BART", "mauve", "judge_mauve"), "From BART to T5")

# %% [markdown] tags=["conclusion"]
# We set T5-base against BART-base, which has less than two thirds of its parameters, and that should favour T5. The judges' intervals don't overlap, so more seeds
# are unlikely to reconcile them. They [see different faults](seeing.ipynb), and choosing between them would take readers.
#
# The laptop grid also finds a loss through frozen decoders by GPT-2, and none through tuned ones. Its frozen decoders all score near zero by BERT,
# which can't rank them.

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
# A language identifier reads every sample. If tuning the decoder brings the English back from the same latents, the denoiser
# was never at fault. [A later chapter](hidden.ipynb) takes the denoiser away altogether.

# %%
page.figure(
    charts.lines(study.cells, "encoder", "english", by="decoder", across="task"),
    "The share of samples that are English. A mark for each model.",
)
worst = study.cells.sort_values("english")["run"].iloc[0]
require(study.runs["tune_decoder"][worst], f"tuned decoder for {worst}")
both = zip(study.first(worst, 3, "frozen_decoder"), study.first(worst, 3), strict=True)
page.sentences(
    [pair for texts in both for pair in zip(("frozen", "tuned"), texts, strict=True)],
    f"The first latents of {worst}, which has the least English, through each decoder.",
)

# %% [markdown]
# ## What the decoder does alone
#
# A tuned decoder could take credit that looks like the denoiser's. Here it reads pure noise in place of the denoiser's latents.

# %%
on_sst = study.runs.query("dataset == 'sst' and not lora")[["grid", "encoder"]].dropna()
texts = study.scores.reset_index().join(on_sst, on="run", how="inner")
texts = texts[~texts["run"].str.startswith("control-")]
require(len(texts), "model of SST with a frozen encoder")
mauves = list(texts.filter(["mauve", "judge_mauve"]))
means = texts.pivot_table(mauves, ["grid", "encoder", "variant"])
page.table(
    means[mauves],
    "SST, as the mean over sizes and seeds. The model has the tuned decoder.",
)

# %% [markdown] tags=["conclusion"]
# **In the laptop grid, BART's tuned decoder does about as well from pure noise**: {eval}`means.mauve["laptop", "bart_base", "pure_noise"]` against
# {eval}`means.mauve["laptop", "bart_base", "model"]`. At this size its score is the decoder's. T5-base gains most from its denoiser.
#
# **With the answers grid's denoiser, BERT sees a difference that GPT-2 hardly does.** By BERT, BART gets
# {eval}`means.judge_mauve["answers", "bart_base", "model"]` against {eval}`means.judge_mauve["answers", "bart_base", "pure_noise"]` from noise, and by GPT-2
# {eval}`means.mauve["answers", "bart_base", "model"]` against {eval}`means.mauve["answers", "bart_base", "pure_noise"]`. T5-small gains next to nothing from its
# denoiser by either judge, while T5-base gains much.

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
    "The thesis's Table 4.4. Mixing languages makes n-grams rarer, which flatters T5's diversity.",
    page.PUBLISHED,
)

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
# # Is a frozen language model a decoder?
#
# Latent diffusion needs a decoder that can write any sentence from some continuous code. BART was trained
# to be one. {cite:t}`subramani2019` asked whether an ordinary language model is one already.
#
# Freeze the model, and add a vector $z$ to its hidden state at every position. For a sentence $s$, search
# for the $z$ that makes it likeliest:
#
# $$z^\ast = \arg\max_z \sum_i \log p(s_i \mid s_{<i},\, z).$$
#
# Then decode from $z^\ast$ alone. *Exact match* is the fraction of positions at which the decoded sentence and $s$
# agree, and it measures how well the sentence is *recovered*. [`ldlm_core.recover`](../manual/api.md#recovery) does this for any text.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.stats.weightstats import DescrStatsW

from book.helpers import page
from book.helpers.chapter import open_study
from book.helpers.factorial import Interval, contrast
from notebooks.helpers.recovery import report

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
gpt2 = report.summary(study.recovery("gpt2-headline")).iloc[0]

# %% [markdown] tags=["conclusion"]
# **Yes. From one vector each, a frozen GPT-2 writes {eval}`f"{gpt2.whole:.0f} of {gpt2.n:.0f}"` held-out sentences
# back exactly.** That paper's findings on LSTMs hold on our LSTMs too, with one exception: what matters is the learning rate of the search, and
# not the choice of optimiser. The vectors make a poor space to diffuse in.

# %% [markdown]
# ## The paper's claims
#
# Each row is the mean change in exact match over the same sentences, with its 95% interval. Each LSTM is
# trained once, on SST (film reviews) and E2E (restaurant descriptions). The size of its state is $d^\ast$.


# %%
def gain(name, setting, before, after):
    alike = ["dataset", "row", *({"width"} - {setting})]
    table = study.recovered(name).pivot_table("exact_match", alike, setting)
    change = DescrStatsW((table[after] - table[before]).groupby(["dataset", "row"]).mean().dropna())
    return Interval(change.mean, *change.tconfint_mean())


by_length = study.recovered("lstm-length").groupby("row")[["tokens", "exact_match"]].mean()
claims = {
    "A z of size d*, for the smallest": gain("lstm-dimension", "size", "least", "d*"),
    "A z larger than d*": gain("lstm-dimension", "size", "d*", "larger"),
    "Width 256 for 64": gain("lstm-dimension", "width", 64, 256),
    "Five times the least text": gain("lstm-text", "train_sentences", 320, 1600),
    "Five times that again": gain("lstm-text", "train_sentences", 1600, 8000),
    "Ten more tokens": contrast(smf.ols("exact_match ~ tokens", by_length).fit(), {"tokens": 10}),
    "Shuffled words": gain("lstm-shuffled", "shuffled", False, True),
    "The model's own domain": gain("lstm-domain", "in_domain", False, True),
    "Conjugate gradient for Adam at 0.001": gain("lstm-optimiser", "search", "adam 0.001", "cg"),
    "Conjugate gradient for Adam at 0.2": gain("lstm-optimiser", "search", "adam 0.2", "cg"),
}
changes = pd.DataFrame(claims.values(), pd.Index(claims, name="change"))
page.table(
    changes,
    'How each change moves exact match in LSTMs. "A for B" means that A replaces B, and the '
    "number after Adam is its learning rate.",
)

# %% [markdown] tags=["conclusion"]
# The state of a two-layer LSTM of width $d$ has $d^\ast = 4d$ numbers. **Recovery rises with the size of $z$ up to
# $d^\ast$, and then saturates**, as the paper reports: a larger $z$ changes exact match by {eval}`claims["A z larger than d*"]`. A
# wider model recovers more, and longer sentences are harder. More training text helps only at first.
#
# The paper calls the optimiser crucial. Conjugate gradient does beat Adam at its usual learning rate, by
# {eval}`claims["Conjugate gradient for Adam at 0.001"]`. Against Adam at a high learning rate, the difference is
# {eval}`claims["Conjugate gradient for Adam at 0.2"]`.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert gpt2.whole == gpt2.n
assert (changes["low"].iloc[[0, 2, 3, 7, 8]] > 0).all() and (changes["high"].iloc[[5, 6]] < 0).all()
assert claims["A z larger than d*"].is_within(0.06)
assert (changes["high"].iloc[[4, 9]] < 0.05).all()

# %% tags=["hide-input"]
for name, against in {"lstm-dimension": "the size of z", "lstm-length": "length"}.items():
    page.figure(
        report.recoverability_figure(study.recovery(name)),
        f"Recovery against {against}. Bands are 95% intervals over sentences.",
    )
page.table(
    report.effective_dimension_table(study.recovery("lstm-dimension")),
    "The effective dimension: the smallest size of z whose exact match passes the paper's "
    "threshold.",
)
page.table(
    report.randomness_table(study.recovery("lstm-starts"), study.recovery("lstm-projections")),
    "The random initialisation of z and the random projection hardly change mean recovery, but "
    "they do change a single sentence's.",
)
page.table(
    report.study_table(study.recovery("lstm-short")), "Recovery of sentences of up to 12 tokens."
)
page.table(
    report.study_table(study.recovery("lstm-long")),
    "Recovery of the longest sentences, by an LSTM of width 256.",
)

# %% [markdown]
# ## GPT-2
#
# In a transformer, $z$ is added to the residual stream before one block.

# %% tags=["hide-input"]
page.figure(
    report.recoverability_figure(study.recovery("gpt2-layer")),
    "Recovery in GPT-2, by the block before which z is added.",
)
page.figure(
    report.recoverability_figure(study.recovery("gpt2-dimension")),
    "Recovery in GPT-2 with a smaller z.",
)

# %% [markdown]
# ## Could one diffuse in this space?
#
# Diffusion needs more than a *code*, the vector $z^\ast$, for each sentence. Nearby codes should mean similar things, and a code
# should survive a denoiser's errors. We probe GPT-2's codes in three ways: halfway between two sentences, along the
# direction from one sentiment's mean to the other's, and under noise. One control shuffles the labels behind
# that direction. Another repeats every probe on sentences whose words are shuffled.


# %%
def probed(folder):
    between, moved, noised = (
        study.record(f"{folder}/{probe}") for probe in ("interpolation", "sentiment", "noise")
    )
    points = pd.DataFrame(noised["points"]).set_index(["code", "level"])["whole"] / noised["n"]
    return {
        "Halfway: median perplexity": between["points"][2]["perplexity_median"],
        "Halfway: BLEU to the nearer end": between["points"][2]["bleu"],
        "Direction: held-out AUC": moved["auc"]["sentiment"],
        "The same from shuffled labels": moved["auc"]["shuffled labels"],
        "Whole with no noise": points["gpt2, margin 3", 0],
        "Whole under noise of 0.5": points["gpt2, margin 3", 0.5],
        "The same from BART's latent": points["bart_base", 0.5],
    }


probes = pd.DataFrame({"in order": probed("recovery"), "shuffled": probed("recovery/shuffled")})
page.table(
    probes.rename_axis("probe"),
    "The three probes, on 48 of SST's test sentences with their words in order and shuffled. "
    '"Whole" is the fraction of sentences that are recovered exactly.',
)

# %% tags=["hide-input"]
page.figure(
    report.sentiment_figure(study.record("recovery/sentiment")),
    "The effect of moving codes along the sentiment direction.",
)
page.figure(
    report.noise_figure(study.record("recovery/noise")),
    "How well sentences are recovered from codes with added noise.",
)
between = pd.DataFrame(study.record("recovery/interpolation")["examples"]).query("pair == 2")
page.sentences(
    between[["mix", "text"]].to_numpy(),
    "Text decoded at points on the line from one sentence's code to another's.",
)

# %% [markdown] tags=["conclusion"]
# **The codes hold more than a bag of words, but they are brittle.** Halfway between two sentences' codes lies a new sentence, far more fluent than the one between
# shuffled sentences. One direction ranks sentences by sentiment. It fails when the labels are shuffled, and does less well when the words are. But a move along it that flips
# most labels leaves little of the wording, and noise that BART's latent tolerates spoils many of GPT-2's codes. So our
# [sentence model](sentence.ipynb) takes its vector from an encoder, and trains its *writer*, the language model that decodes the vector, on noised vectors.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
fluency, _, auc, control, _, noised, bart = probes.to_numpy()
assert fluency[0] < fluency[1] / 2 and auc[0] > auc[1] > 0.6 > control.max()
assert noised[0] < 0.7 < 0.9 < bart[0]
moves = pd.DataFrame(study.record("recovery/sentiment")["points"])
assert moves["bleu"][moves["flipped"] > 24].max() < 20

# %% [markdown]
# ## Method and limits
#
# A $z$ smaller than $d^\ast$ is projected up by a fixed random matrix, and a larger one is read through attention, as
# in the paper. The search stops when decoding is sure to return the sentence, by a *margin* in log-probability. Decoding is told
# neither the sentence nor its length.
#
# - The LSTMs are far smaller than the paper's, and train on under a million tokens of a small vocabulary. Their output
#   layer is initialised with a large s.d. of 0.25, without which rare tokens stay alike. Part of what is measured comes from
#   that initialisation.
# - A failure means only that the search found no code within a few hundred steps. The paper allows 10,000.
# - Learning rates were chosen on a few validation sentences, at LSTM width 128 and GPT-2's block 6.
# - GPT-2's training text is not public, and may hold the reviews that SST comes from.
# - BART's latent has a vector for each token, and GPT-2's code one for the sentence. They are compared as they are,
#   not at equal size.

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
# # Is one vector for a sentence better?
#
# A vector for each token is too much for a small denoiser to learn. And [one vector is enough](recovery.ipynb) to make a language
# model write a sentence. So we diffuse one vector for the whole sentence, and let a language model, the *writer*, write it out. The
# writer supplies the grammar. Diffusion supplies the meaning, which can be steered by several attributes at once. The thesis {cite:p}`dolman2023` gives such
# composable control as its motive, but never builds it. The nearest published work is DGLM {cite:p}`lovelace2024` and LatentOps {cite:p}`liu2023`.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import numpy as np
import pandas as pd

from book.helpers import charts, page
from book.helpers.chapter import open_study, require
from book.helpers.study import wide

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# **Yes: it writes about as well as a plain language model, and guides can steer it. But the trained denoiser earns
# little of that.** The fluency comes from the writer, and the steering from the vector. A Gaussian fitted to the vectors does about as well as the denoiser.

# %% [markdown]
# ## The model
#
# | Part | What it is |
# |---|---|
# | Vector | A sentence encoder's mean state, cut to 128 principal components and half whitened (each is divided by the square root of its s.d.). The encoder is MiniLM on E2E (restaurant descriptions), and e5-small, which holds more sentiment, on SST (film reviews) |
# | Denoiser | A gated MLP that learns a correction to the exact denoiser for a Gaussian. Untrained, it samples the Gaussian fitted to the vectors |
# | Writer | DistilGPT-2 on E2E and GPT-2 on SST, fine-tuned with LoRA. A linear map of the vector shifts its hidden state after each block. It trains on noised vectors, to stay fluent on imperfect ones |
#
# The shift raises the logits of the vector's words at every position, which would make the writer repeat them. So decoding has a *repetition penalty*: once a word is
# written, every token with the same first five letters, in any case, loses `writer_penalty` times what the last shift adds to its logit. Nothing is forbidden, so the writer can still repeat a word
# where its own language model wants to.

# %% [markdown]
# ## The text
#
# MAUVE scores from 0 to 1 how closely samples resemble real text. The *detector* is a linear classifier that tells the two apart, so an accuracy of 0.5 is best. Each is computed on GPT-2's
# features, and on those of BERT, which we call the *judge*. We go by the judge, because GPT-2's features could favour a writer that started as GPT-2.
#
# Two baselines go through the same code, steps, vocabulary and decoding. The *plain writer* is the writer trained with no vector, and the *fitted
# Gaussian* takes the denoiser's place. Samples are compared with test text on SST, and with held-out training text on E2E.


# %% tags=["hide-input"]
def scores_of(corpus, split):
    runs = study.results[study.results["run"].str.startswith(f"sentence-{corpus}")]
    require(len(runs), f"run named sentence-{corpus}")
    return wide(runs, split)


by_seed = {"sst": scores_of("sst", "test"), "e2e": scores_of("e2e", "held_out")}
means = pd.concat({k: own.groupby("variant").mean() for k, own in by_seed.items()}, names=["task"])
compared = ["mauve", "judge_mauve", "detector", "judge_detector"]
page.table(
    means[compared],
    "How closely samples resemble real text, with n = 1,000. The model's rows are the mean of two "
    "training seeds, and the baselines have the first seed only. These runs' repetition penalty "
    "was 1, and covered only the very token that had been written.",
)
page.table(
    means[["perplexity_median", "diversity", "memorisation", "repetition", "denoiser_loss"]],
    "Fluency, variety and copying in the same samples, with each denoiser's held-out loss.",
)
loss_ratio = means["denoiser_loss"][:, "model"] / means["denoiser_loss"][:, "fitted_gaussian"]

page.sentences(
    [(task, text) for task in ("e2e", "sst") for text in study.first(f"sentence-{task}", 3)],
    "The first samples of sentence-e2e and sentence-sst.",
)

# %% [markdown] tags=["conclusion"]
# By GPT-2's MAUVE the model is near real text, at {eval}`means.mauve["sst", "model"]` on SST and {eval}`means.mauve["e2e", "model"]` on E2E. The
# judge's MAUVE is stricter, at {eval}`means.judge_mauve["sst", "model"]` and {eval}`means.judge_mauve["e2e", "model"]`, and its detector is right about our
# sentences {eval}`f"{means.judge_detector['sst', 'model']:.0%}"` of the time on SST, as it is about the plain writer's. On E2E it recognises ours a little more often than the plain writer's.
# Short sentences are mostly sound, and long ones wander. In [a model-labelled reading](metrics.ipynb#does-it-make-sense), {eval}`study.reading("sense")["sentence-sst", "model"]` of the film reviews make sense, and
# {eval}`study.reading("sense")["sentence-e2e", "model"]` of the descriptions.
#
# On SST the plain writer has a lower MAUVE, but it is sampled at the model's temperature. Its perplexity is below real text's, so a higher temperature might suit it better.
#
# **What does the denoiser add?** Its held-out loss is {eval}`loss_ratio["e2e"]` of the Gaussian's on E2E, whose vectors cluster by name and
# place, and {eval}`loss_ratio["sst"]` on SST, whose 8,500 vectors are as good as Gaussian. On neither corpus does that move MAUVE or a detector by more than the two
# training seeds can differ.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
model, gaussian, plain = (
    means.xs(k, level=1) for k in ("model", "fitted_gaussian", "plain_writer")
)
assert (model.mauve > 0.95 * means.xs("reference", level=1).mauve).all()
detected = model.judge_detector - plain.judge_detector
assert abs(detected["sst"]) < 0.01 < detected["e2e"] < 0.05
assert (model.mauve > plain.mauve - 0.02).all() and model.mauve["sst"] > plain.mauve["sst"]
assert plain.perplexity_median["sst"] < 0.8 * means.perplexity_median["sst", "reference"]
assert loss_ratio["e2e"] < 0.8 < 0.97 < loss_ratio["sst"] < 1
seeds_apart = max(
    own.query("variant == 'model'")[compared].diff().abs().max(axis=None)
    for own in by_seed.values()
)
assert (model - gaussian)[compared].abs().max(axis=None) < seeds_apart

# %% [markdown]
# ## Guides
#
# A *guide* is a linear classifier of an attribute $y$, fitted to the vectors in seconds. At each sampling step, the denoiser's estimate moves up the gradient of the classifier's
# log-probability, scaled by the posterior variance and a weight $w$. The step is clipped to one posterior standard deviation.
#
# $$\hat x \leftarrow \hat x + w\,\operatorname{Var}[x \mid z_t]\,\nabla \log p(y \mid \hat x).$$
#
# ```{literalinclude} ../../ldlm_core/models/sentence/guides.py
# :pyobject: with_classifier_guidance
# ```
#
# The guides' gradients add up, so any attributes can be asked for at once. The writer omits some of what its vector holds, and a stronger guide only pushes the vector where the writer has never been. So the weight is
# a mild 4, and the classifiers then read the sentence itself. Until each gives its class a probability of 0.9, another *draft* is sampled, up to 16. The rival is the plain writer, whose drafts are chosen in the same way.

# %% tags=["hide-input"]
trials = pd.DataFrame(study.record("steering/quick-e2e")["trials"])
trials = trials.rename(columns={"task": "request"}).set_index(["request", "method"])
page.table(
    trials[["obeyed", "drafts", "stutter", "twice", "contradictions"]],
    "The model of make quick on E2E, with default settings, n = 300 and one training seed. A field "
    "is an attribute of a restaurant, and is asked for as often as test text has it. The three "
    "fields are name, food and near. Typed requests are words such as Italian, given as the "
    "parameter toward. A request is obeyed if the sentence contains it. Stutter is two neighbouring "
    "words with the same first five letters. A contradiction is no name, or two names, foods or "
    "landmarks.",
)
page.table(
    trials[["repetition", "perplexity_median", "judge_detector"]].dropna(),
    "The quality of the same sentences, against other test text. Perplexity is DistilGPT-2's. "
    "E2E's test text differs from its training text, so the detector recognises every model.",
)
page.sentences(
    trials["samples"]["three typed", "guides"][:4],
    "Guided sentences, drawn at random, each after its request.",
)

# %% tags=["conclusion", "remove-input"]
free, guided = trials.loc["none", "unguided"], trials.xs("guides", level="method")
plain = trials.xs("plain writer, same choice of drafts", level="method")
three = trials.loc["three fields", "obeyed"]
labels = pd.DataFrame(study.record("steering/sentence-sst")["trials"])
flips = labels.query("method == 'rewrite'")
labels = labels.query("task == 'label'").set_index("method")

# %% [markdown] tags=["conclusion"]
# **Guides work for one attribute, and for three that training text often combines.** One field is obeyed in {eval}`f"{guided.obeyed['one field']:.0%}"` of sentences, where the plain writer reaches
# {eval}`f"{plain.obeyed['one field']:.0%}"` with more drafts. Our two typed requests for three values are obeyed in {eval}`f"{guided.obeyed['three typed']:.0%}"`. At most {eval}`f"{guided.stutter.max():.1%}"` of guided sentences stutter. The repetition
# penalty looks at the same five letters as that count, but the count of any repeated words is as low.
#
# **Three fields of a test description are obeyed in only {eval}`f"{three['guides']:.0%}"`**, though the plain writer never manages it. The test set combines values in new ways, and the writer is the weak link: from a real
# sentence's own vector it writes all three in {eval}`f"{three['real vectors']:.0%}"`. The denoiser is no help here, since the guided Gaussian reaches {eval}`f"{three['Gaussian, guided']:.0%}"`.
#
# **An obeyed request is not yet a sound sentence.** Between {eval}`f"{guided.contradictions.min():.0%}"` and {eval}`f"{guided.contradictions.max():.0%}"` of guided sentences contradict themselves, as do
# {eval}`f"{free.contradictions:.0%}"` of unguided ones. The plain writer's rate is at most {eval}`f"{plain.contradictions.max():.0%}"`.
#
# For one field, {cite:t}`li2022` publish 81.2% for Diffusion-LM, and 69.9% for FUDGE. Our protocol differs: we match the value literally, leave out the field `familyFriendly`, and choose among drafts.
#
# On SST we measured only a stronger guide, with a weight of {eval}`round(study.record("steering/sentence-sst")["weight"])` and one draft. A separate classifier found the requested sentiment in {eval}`f"{labels.obeyed['guides']:.0%}"` of 500 sentences, as often as in real reviews.
# **But a sentence vector is no way to transfer style.** It holds a sentence's gist and not its words, so even the gentlest rewriting keeps a BLEU of only {eval}`flips["bleu"].max()` against its source.
# [Diffusion over word embeddings](latents.ipynb) does keep the other words.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert guided.drafts["one field"] < plain.drafts["one field"]
assert guided.repetition.max() < 0.02 and plain.obeyed["three fields"] == 0
assert three["real vectors"] < three["guides"] < three["Gaussian, guided"] < three["real text"]
assert abs(labels.obeyed["guides"] - labels.obeyed["real text"]) < 0.03

# %% [markdown]
# ## With a source
#
# Many tasks turn a source text into a target. In the E2E challenge {cite:p}`novikova2017` the source is a list of facts, such as
# `name[The Mill], eatType[pub]`, and the target describes that restaurant. Two of [our latent spaces](latents.ipynb) can
# [learn from such pairs](../manual/pairs.md):
#
# - With **a sentence vector**, the writer also reads the source. The
#   source says what to say, and the vector is a *plan* for how to say it.
# - With **token latents**, the denoiser cross-attends to the source, as in the 2023 version of {cite:t}`lovelace2022`.
#
# The *slot error rate* counts the facts that are missing, wrong or added, over the facts that were asked for. The rows with shuffled sources
# score each output as if it had been written for another source, which is what a model that ignored its source would get.

# %% tags=["hide-input"]
metrics = ["reference_bleu", "chrf", "rouge_l", "slot_error_rate"]
models = {"Sentence vector": "describe-e2e", "Token latents": "describe-e2e-tokens"}
rows = {}
for title, model in models.items():
    seeds = study.task(f"{model}-describe")
    shuffled = pd.DataFrame(seeds["shuffled_sources"].tolist())
    rows[title] = {"seeds": len(seeds), **seeds[metrics].mean()}
    rows[f"{title}, shuffled sources"] = {"seeds": len(seeds), **shuffled[metrics].mean()}
scores = pd.DataFrame.from_dict(rows, orient="index")
page.table(
    scores.rename_axis("model"),
    "E2E's 630 test sources, as means over training seeds. BLEU is lower-cased, against all of a "
    "source's references. The E2E challenge computes ROUGE-L in another way, which reads higher.",
)

# %% tags=["conclusion", "remove-input"]
vector, _, tokens, ignored = (own for _, own in scores.iterrows())

# %% [markdown] tags=["conclusion"]
# **The sentence model matches the BLEU of the challenge's baseline, and gets more facts wrong**, with a BLEU of
# {eval}`f"{vector.reference_bleu:.1f}"` and a slot error rate of {eval}`f"{vector.slot_error_rate:.1%}"`. The published figures are 65.9 and
# 3.6% for that baseline, TGen, and 66.2 and 1.3% for the winner, Slug. Our regular expressions for finding facts are close to the challenge's,
# and not the same. The model writes three drafts by beam search, and keeps the one that is most like the other two (minimum Bayes risk by chrF).
#
# **Token latents do far worse at this size.** Their denoiser does read the source: its BLEU is {eval}`f"{tokens.reference_bleu:.1f}"`, and
# {eval}`f"{ignored.reference_bleu:.1f}"` with shuffled sources. But it repeats and garbles phrases, and its slot error rate is
# {eval}`f"{tokens.slot_error_rate:.0%}"`. It trained for only 1,200 steps on 8,000 pairs, so this says little about the published size,
# which `params/describe-e2e-gpu.yaml` has and we have not run.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert abs(vector.reference_bleu - 65.9) < 1.5
assert 2 * ignored.reference_bleu < tokens.reference_bleu < vector.reference_bleu / 2

# %% [markdown]
# ### Are sampled plans a better source of variety?
#
# There are two ways to get different descriptions of the same facts. One samples a plan, and decodes it greedily. The setting
# `writer_noise` blurs the plan, so the lower it is, the more closely the writer follows each plan and the more the outputs differ. The other way hides the plan from the same writer, and samples words at a temperature.
# If diffusion helps, then at equal variety the plans should keep a higher BLEU, or make fewer errors.

# %% tags=["hide-input"]
curves = pd.concat(map(pd.DataFrame, study.task("describe-e2e-diversity")["rows"]))
curves = curves.groupby(["way", "setting"], as_index=False).mean()
page.figure(
    charts.lines(curves, "draft_bleu", ["reference_bleu", "slot_error_rate"], by="way"),
    "Quality against variety, for single drafts of 120 test sources, from one training seed. The "
    "lower the BLEU between two drafts, the more they vary.",
)

# %% tags=["conclusion", "remove-input"]
plans, heated = (own.sort_values("draft_bleu") for _, own in curves.groupby("way"))
gaps = {
    metric: abs(
        plans[metric] - np.interp(plans["draft_bleu"], heated["draft_bleu"], heated[metric])
    )
    for metric in ("reference_bleu", "slot_error_rate")
}

# %% [markdown] tags=["conclusion"]
# **No: the two curves nearly coincide.** At equal variety they differ by at most {eval}`f"{gaps['reference_bleu'].max():.1f}"` in BLEU and
# {eval}`f"{100 * gaps['slot_error_rate'].max():.1f}"` points of slot errors, and neither stays ahead. A temperature gives the same
# variety with no denoiser.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert gaps["reference_bleu"].max() < 2.5 and gaps["slot_error_rate"].max() < 0.015

# %% [markdown]
# ### Can a guide set the style?
#
# A temperature can't be told what kind of variety is wanted, and a plan can. We fit one guide to
# tell single sentences from several, and one to tell long descriptions from short ones among those that state
# the same number of facts.

# %% tags=["hide-input"]
styles = pd.concat(map(pd.DataFrame, study.task("describe-e2e-style")["rows"]))
styles = styles.groupby("style", sort=False)
page.table(
    styled := styles[["one_sentence", "words", "slot_error_rate", "reference_bleu"]].mean(),
    "Guided plans for 120 test sources, with one greedy draft each, from one training seed. One "
    "sentence is the fraction of descriptions that are a single sentence.",
)
page.sentences(
    styles["outputs"].first().str[0].items(), "The first source's description in each style."
)

# %% tags=["conclusion", "remove-input"]
single, words, errors = (styled[k] for k in ("one_sentence", "words", "slot_error_rate"))

# %% [markdown] tags=["conclusion"]
# **A guide sets the style, but brevity costs facts.** The guide toward one sentence raises such descriptions from
# {eval}`f"{single['no guide']:.0%}"` to {eval}`f"{single['one sentence']:.0%}"`, and the guides for length move the mean between {eval}`words["short"]` and
# {eval}`words["long"]` words. Longer descriptions make no more errors than unguided ones. Short ones raise the slot error rate from
# {eval}`f"{errors['no guide']:.0%}"` to {eval}`f"{errors['short']:.0%}"`. Even the unguided rate is far above the first table's, because here
# the writer follows one sampled plan closely, with no beam search and no choice among drafts.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert errors[["long", "several sentences"]].max() <= errors["no guide"] < errors["one sentence"]
assert errors["no guide"] > 1.5 * vector.slot_error_rate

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

import pandas as pd

from book.helpers import charts, page
from book.helpers.chapter import open_study, require
from book.helpers.study import wide

study = open_study(results)

# %% [markdown]
# **Yes: it writes about as well as a plain language model, and guides can steer it, less reliably the more of them there are. But the trained denoiser earns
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
# The shift raises the logits of the vector's words at every position, which would make the writer repeat them. So decoding has a *repetition penalty*: once a token is
# written, it subtracts what the last shift adds to that token's logit. The setting `writer_penalty` scales it.
#
# ## Choosing the writer
#
# MAUVE scores from 0 to 1 how closely samples resemble real text. The *detector* is a linear classifier that tells the two apart, so
# an accuracy of 0.5 is best. Each is computed on GPT-2's features, and on those of BERT, which we call the *judge*. We go by the judge,
# because GPT-2's features could favour a writer that started as GPT-2.

# %% tags=["hide-input"]
compared = ["mauve", "judge_mauve", "detector", "judge_detector"]
writers = pd.DataFrame(study.records("recipe/writer-sst")).T.infer_objects()
settings = pd.json_normalize(writers["changes"]).reindex(columns=["writer", "writer_penalty"])
tried = writers.set_index(pd.MultiIndex.from_frame(settings.fillna({"writer": "reference"})))
page.table(
    tried[[*compared, "repetition"]].sort_index(),
    "Two writers on SST, with and without the repetition penalty, scored against validation text "
    "with n = 1,000 and one training seed. Real text is from the training split.",
)

# %% [markdown] tags=["conclusion"]
# **GPT-2 is the better writer.** After the same number of steps, the judge's detector is right about its sentences {eval}`f"{writers.judge_detector['gpt2']:.0%}"` of the time,
# against {eval}`f"{writers.judge_detector['distilgpt2']:.0%}"` for DistilGPT-2's. It has twice the layers, so `make quick` keeps DistilGPT-2, and `-p writer gpt2` selects it.
# We didn't repeat this comparison on E2E.
#
# **The repetition penalty helps.** Without it, {eval}`f"{writers.repetition['gpt2-no-penalty']:.1%}"` of GPT-2's sentences repeat a word or phrase. With it
# {eval}`f"{writers.repetition['gpt2']:.1%}"` do, which is near real text's {eval}`f"{writers.repetition['real']:.1%}"`, and all four scores improve a little. For DistilGPT-2 it also
# removes the repetition, and leaves the judge's scores about the same. Doubling it gains nothing.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
better = writers[compared] * [1, 1, -1, -1]
assert (better.loc["gpt2"] > better.loc[["distilgpt2", "gpt2-no-penalty"]]).all(axis=None)
assert (better.loc["distilgpt2"] > better.loc["distilgpt2-double-penalty"]).all()
assert writers.repetition["distilgpt2"] < writers.repetition["distilgpt2-no-penalty"] / 3
by_judge = better.filter(like="judge")
assert (by_judge.loc["distilgpt2"] - by_judge.loc["distilgpt2-no-penalty"]).abs().max() < 0.02

# %% [markdown]
# ## The text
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
page.table(
    means[compared],
    "How closely samples resemble real text, with n = 1,000. The model's rows are the mean of two "
    "training seeds, and the baselines have the first seed only.",
)
page.table(
    means[["perplexity_median", "diversity", "memorisation", "repetition", "denoiser_loss"]],
    "Fluency, variety and copying in the same samples, with each denoiser's held-out loss.",
)
loss_ratio = means["denoiser_loss"][:, "model"] / means["denoiser_loss"][:, "fitted_gaussian"]

page.sentences(
    [(task, text) for task in ("e2e", "sst") for text in study.first(f"sentence-{task}", 5)],
    "The first samples of sentence-e2e and sentence-sst.",
)
page.table(
    pd.concat(by_seed.values())[compared].query("variant == 'model'"),
    "The model's scores for each training seed.",
)

# %% [markdown] tags=["conclusion"]
# By GPT-2's MAUVE the model is near real text, at {eval}`means.mauve["sst", "model"]` on SST and {eval}`means.mauve["e2e", "model"]` on E2E. The
# judge's MAUVE is stricter, at {eval}`means.judge_mauve["sst", "model"]` and {eval}`means.judge_mauve["e2e", "model"]`, and its detector is right about our
# sentences {eval}`f"{means.judge_detector['sst', 'model']:.0%}"` of the time on SST, as it is about the plain writer's. On E2E it recognises ours a little more often than the plain writer's.
# Short sentences are mostly sound. Long ones wander, and on E2E some contradict themselves.
#
# On SST the plain writer has a lower MAUVE, but it is sampled at the model's temperature. Its perplexity is below real text's, so a higher temperature might suit it better.
#
# **What does the denoiser add?** Its held-out loss is {eval}`loss_ratio["e2e"]` of the Gaussian's on E2E, whose vectors cluster by name and
# place, and {eval}`loss_ratio["sst"]` on SST, whose 8,500 vectors are as good as Gaussian. On neither corpus does that move MAUVE or a detector by more than the two
# training seeds can differ. On E2E the denoiser even does some harm: {eval}`f"{means.repetition['e2e', 'model']:.1%}"` of its sentences repeat a word or phrase, against
# {eval}`f"{means.repetition['e2e', 'fitted_gaussian']:.1%}"` of the Gaussian's.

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
assert model.repetition["e2e"] > 3 * gaussian.repetition["e2e"]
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
# The guides' gradients add up, so any attributes can be asked for at once. The baseline is *best of k*: the plain writer samples k sentences, or *drafts*, and the same
# classifiers pick one. That takes k times as long.
#
# ### Fields on E2E

# %% tags=["hide-input"]
fields = pd.DataFrame(study.record("steering/sentence-e2e")["trials"])
held = fields.pivot_table("obeyed", "method", "task", sort=False)
three = held["three fields"]
page.table(
    held.join(fields.groupby("method")["repetition"].mean()),
    "The fraction of 500 sentences that contain the requested values. A field is an attribute of "
    "a restaurant, and the three fields are name, food and near. Words are sampled at a "
    "temperature of 0.7.",
)
asked = fields.query("task == 'three fields' and method == 'guides'")["samples"].item()
page.sentences(asked[:4], "Guided sentences, drawn at random, each after its request.")
trials = {k: pd.DataFrame(v["trials"]) for k, v in study.records("recipe/steering-e2e").items()}
on_validation = pd.concat(trials).query("task == 'three fields' and method == 'guides'")
on_validation = on_validation.droplevel(1)

# %% [markdown] tags=["conclusion"]
# When we ask for one value, such as Italian food, {eval}`f"{held['one field']['guides']:.0%}"` of the sentences contain it, though a strong guide makes some repeat it.
# The repetition penalty keeps that down: with three guides on validation requests, {eval}`f"{on_validation.repetition['writer-640-cooler']:.0%}"` of the sentences repeat a word or phrase, and
# {eval}`f"{on_validation.repetition['writer-640-cooler-no-penalty']:.0%}"` do without the penalty.
#
# For one value, {cite:t}`li2022` publish 81.2% for Diffusion-LM, and 69.9% for FUDGE. Our protocol differs: we request each value as often as the
# test split has it, match the value literally, leave out the field `familyFriendly`, and fit each guide to the training sentences that spell its value out.
#
# **When we ask for three values, {eval}`f"{three['guides']:.0%}"` of the sentences contain them all**, and {eval}`f"{three['guides, best of 4']:.0%}"` do with the best of
# four drafts. The plain writer never writes all three. Two things hold the guided model back:
#
# - **The writer omits some of what its vector holds.** Given real sentences' own vectors, it writes all three values
#   {eval}`f"{three['real vectors']:.0%}"` of the time. Training it for more than twice as long changed little on validation text.
# - **The test split asks for combinations that the training text lacks.** On requests from the validation split, the guides reach
#   {eval}`f"{on_validation.obeyed['writer-640-cooler']:.0%}"`.
#
# The trained denoiser is no help here either: the same guides steer the fitted Gaussian to all three values {eval}`f"{three['Gaussian, guided']:.0%}"` of the time.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert three["plain, best of 4"] == 0 and three["real vectors"] < three["guides"]
assert abs(three["guides"] - three["Gaussian, guided"]) < 0.03
assert abs(on_validation.obeyed["writer-1500"] - on_validation.obeyed["writer-640"]) < 0.05
assert on_validation.obeyed["writer-640-cooler"] > three["guides"] + 0.15
with_penalty, without = on_validation.repetition.filter(like="writer-640-cooler").sort_index()
assert with_penalty < without / 2

# %% [markdown]
# ### Sentiment on SST

# %% tags=["hide-input"]
trials = pd.DataFrame(study.record("steering/sentence-sst")["trials"])
labels = trials.query("task == 'label'").set_index("method")
page.table(
    labels[["obeyed", "mauve", "judge_mauve"]],
    "Steering the sentiment, with 250 sentences for each label. A separate classifier checks "
    "whether the label is obeyed, and MAUVE is against real sentences with that label.",
)
flips = trials.query("task == 'flip'").rename(columns={"cosine": "meaning kept, as a cosine"})
page.figure(
    charts.lines(flips, "meaning kept, as a cosine", ["obeyed", "bleu"]),
    "Flipping the sentiment of 500 test sentences. Each curve runs from writing a new sentence, "
    "at the left, to copying the original, at the right.",
)

# %% [markdown] tags=["conclusion"]
# With a guide alone, {eval}`f"{labels.obeyed['guides']:.0%}"` of the sentences have the requested sentiment, which is as often as the classifier agrees with real reviews' labels. The guide keeps
# {eval}`f"{labels.judge_mauve['guides'] / labels.judge_mauve['unguided']:.0%}"` of the judge's MAUVE for unguided samples. The best of four drafts reaches
# {eval}`f"{labels.obeyed['guides, best of 4']:.0%}"`, with sentiment so plain that the judge's MAUVE falls far. The guided Gaussian is obeyed as often as the
# denoiser, and scores higher.
#
# **A sentence vector is no way to transfer style.** It holds a sentence's gist and not its words, so even the gentlest rewriting keeps almost none of the wording.
# [Diffusion over word embeddings](latents.ipynb) does change the sentiment and keep the other words.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert abs(labels.obeyed["guides"] - labels.obeyed[["real text", "Gaussian, guided"]]).max() < 0.03
assert (
    labels.judge_mauve["guides, best of 4"]
    < 0.6
    < labels.judge_mauve["guides"]
    < labels.judge_mauve["Gaussian, guided"]
)
assert flips.query("method == 'rewrite'")["bleu"].max() < 5

# %% [markdown]
# ### What it costs

# %% tags=["hide-input"]
timings = {run: study.record(f"steering/seconds-{run}") for run in ("e2e", "quick")}
sides = ["plain_writer", "unguided", "guided"]
seconds = pd.concat({run: pd.DataFrame(own["seconds"])[sides].T for run, own in timings.items()})
machines = [
    f"{run} on {{hardware}}, in {{precision}}".format(**timings[run]["provenance"])
    for run in timings
]
page.table(
    seconds.rename_axis(["model", "seconds"]),
    f"Seconds to generate 1,000 sentences of E2E: {'; '.join(machines)}. The guided rows use "
    "three guides.",
)
slower = seconds["median"].unstack().div(seconds["median"][:, "plain_writer"], axis=0)
per_word = (seconds["median"] / seconds["words"])["quick"]
per_word /= per_word["plain_writer"]

# %% [markdown] tags=["conclusion"]
# The model of this chapter takes {eval}`f"{slower.unguided['e2e']:.1f}"` times as long as the plain writer, and {eval}`f"{slower.guided['e2e']:.1f}"` times with
# guides. So in the same time, the plain writer could pick the best of two drafts. For the model of `make quick` we also counted words, and most of its gap comes from length: the plain
# writer's sentences are short, and guided ones long. Each word takes {eval}`per_word["unguided"]` times as long as the plain writer's, and {eval}`per_word["guided"]` times with guides.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (
    slower.guided.between(1.5, 2.2).all() and (per_word - 1 <= (slower.loc["quick"] - 1) / 2).all()
)

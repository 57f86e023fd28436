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
# # Editing with a vector for each word
#
# The *latent* is the block of numbers that stands for a sentence while the denoiser works on it. What it holds decides what a
# model is good for. This chapter sets our three latent spaces side by side, and then tests the third on the tasks that motivate
# diffusion for text: editing a sentence, and controlling its whole form.
#
# | | Token latents | A sentence vector | Word embeddings |
# |---|---|---|---|
# | Setting | `latent="tokens"` | `latent="sentence"` | `latent="words"` |
# | Preset | `laptop` | `quick` | `words` |
# | The latent holds | An encoder's state for each token, which depends on the whole sentence | One vector for the sentence's meaning | A fixed vector of 32 numbers for each word |
# | Text comes from | A pretrained decoder | A fine-tuned language model | The denoiser itself, which predicts each word |
# | Grammar comes from | The denoiser, helped by the decoder | That language model | The denoiser alone |
# | An edit keeps | Some of the wording | The gist | Every word that need not change |
# | It suits | [The thesis's questions](questions.ipynb) | [Free generation and paired text](sentence.ipynb) | Editing, and control of words and syntax |

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import charts, page
from book.helpers.chapter import open_study

study = open_study(results)

# %% [markdown]
# ## Diffusion over word embeddings
#
# This is the family of Diffusion-LM {cite:p}`li2022` and CDCD {cite:p}`dieleman2022`. Each word $v$ of the vocabulary has a fixed
# vector $e_v$, made from a pretrained model's embeddings, and all of them have the same norm. At the signal-to-noise ratio $s$, a position whose word has the vector $e$ holds
#
# $$y = s\,e + \sqrt{s}\,\epsilon, \qquad \epsilon \sim \mathcal N(0, I).$$
#
# So $y \cdot e_v$ is the log-likelihood of the word $v$ at that position, up to a constant. The denoiser is a small transformer that
# adds what the whole noisy sentence $Y$ says, and it is trained by cross-entropy:
#
# $$p(v \mid Y) \propto \exp\big(y \cdot e_v + f_\theta(Y)_v\big).$$
#
# A *guide*, which is a small classifier that steers sampling, adds one more term to the exponent: its log-odds for each word. A word that the
# user gives has no noise, and is copied. So the controls combine freely.
#
# Each sampling step draws a word for every free position, and adds a little of that word's vector to $y$, which raises $s$. It first
# forgets a fraction of $y$, so that an early mistake can be undone:
#
# ```{literalinclude} ../../ldlm_core/models/words/diffusion.py
# :pyobject: sample_words
# ```
#
# Several *drafts* are sampled for each request: 4 with no control, 8 under a control and 32 for an edit. The one that is kept obeys the guides, and is the most fluent by the denoiser's own
# pseudo-likelihood. All settings were chosen on validation text, and the tables give means over training seeds on test text.
# The notebook `notebooks/tasks.ipynb` trains and measures the models.
#
# ## Changing a review's sentiment
#
# The task of {cite:t}`li2018` is to give 1,000 sentences from Yelp reviews the opposite sentiment, and to change nothing else.
# `run.rewrite(texts, label=…)` erases the words that an n-gram classifier counts against the label, and samples others in their place. Its rival fills the
# same gaps in one pass of the same network, as a masked language model would, and chooses among as many drafts.

# %%
metrics = ["label_accuracy", "reference_bleu", "source_bleu", "perplexity_median"]
ours = {"Diffusion": "words-yelp-transfer", "One pass": "words-yelp-one_pass"}
others = pd.DataFrame(study.task("words-yelp-others")["rows"][0]).T[metrics]
titles = {"latentops": "LatentOps's outputs", "people": "People's edits", "copy": "The input"}
transfer = pd.concat([study.task_means(ours, metrics), others.rename(titles)])
read = study.reading("edits")["yelp"].rename(titles | {"model": "Diffusion"})
transfer.insert(2, "flipped, fluent and faithful", read)
page.table(
    transfer.astype({"seeds": "Int64"}).rename_axis("method"),
    "Sentiment transfer on 1,000 Yelp sentences, all scored by us in one way. Label accuracy is "
    "by a DistilBERT trained on SST-2, and perplexity is by GPT-2. The column beside it is "
    "model-labelled: a language model read 100 random edits by each editor, shuffled together.",
)

# %% tags=["hide-input"]
page.sentences(
    [
        (label, f"{source} → {text}")
        for source, label, text in study.task("words-yelp-examples")["outputs"][0]
    ],
    "Edits of six sentences that we wrote beforehand, each after the label that was asked for.",
)

# %% tags=["hide-input"]
typing = pd.DataFrame(study.task("words-yelp-retyped")["rows"][0]).T[metrics]
page.table(
    typing.rename_axis("input"),
    "The first seed's edits of the same sentences, as the corpus has them and retyped with ordinary "
    "capitals and punctuation. Both rows are scored in ordinary typography.",
)

# %% tags=["conclusion", "remove-input"]
flipped, bleu = (100 * transfer["label_accuracy"]).round().astype(int), transfer["reference_bleu"]

# %% [markdown] tags=["conclusion"]
# **A classifier accepts {eval}`flipped["Diffusion"]`% of the edits, but in a blind reading only {eval}`read["Diffusion"]` are flipped, fluent and faithful.** LatentOps
# {cite:p}`liu2023`, which edits a sentence vector, gets {eval}`read["LatentOps's outputs"]` in that reading, and keeps fewer words. The edits that people wrote get {eval}`read["People's edits"]`.
# Copying the input beats every model's BLEU against those edits, so BLEU means nothing here without the accuracy beside it.
# We train on fewer than half of the 444,000 sentences that are usual for this task, so the comparison with LatentOps is not at equal data.
#
# **Diffusion adds little to a single pass.** One pass reaches {eval}`flipped["One pass"]`%, with a slightly higher BLEU. Most gaps are one or
# two words long, and one pass can already fill those well.
#
# In a sentence with two judgements the model may change only one, and a sentence with no word of sentiment gets an arbitrary edit. How a sentence is typed makes no difference that matters: accuracy and
# BLEU stay within one point.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (typing.diff().iloc[1, :3].abs() * [100, 1, 1] < 1).all()
assert 0 < flipped["Diffusion"] - flipped["One pass"] < 6
assert bleu["LatentOps's outputs"] < bleu["Diffusion"] < bleu["One pass"] < bleu["The input"]
assert transfer.source_bleu["Diffusion"] > transfer.source_bleu["LatentOps's outputs"]

# %% [markdown]
# ## Controlling facts and syntax
#
# One model of E2E's restaurant descriptions does all the tasks below, with no further training. The targets for parts of speech are
# the 200 of {cite:t}`li2022`, and their sentences are kept out of the training text.
#
# A keyword is copied, so it is present by construction, and success alone proves nothing. Beside it stands the negative log-likelihood
# (NLL) of the outputs, divided by that of real text. It comes from a GPT-2 that was fine-tuned on E2E and took no part in generating.
# A description *contradicts* itself if it has no name, or two names, foods or nearby landmarks. *Repetition* is the fraction of
# outputs that [repeat themselves](../manual/scoring.md).

# %%
tasks = {
    "Change one fact": ("fact", "changed"),
    "Follow part-of-speech tags": ("tags", "tags_obeyed"),
    "The same, by beam search": ("tags_by_beam_search", "tags_obeyed"),
    "Follow tags, and state one fact": ("tags_and_value", "tags_obeyed"),
    "State a name, a food and a landmark": ("three_fields", "all_present"),
}
quality = ["nll_ratio", "contradictions", "repetition"]
records = {title: study.task(f"words-e2e-{part}") for title, (part, _) in tasks.items()}
control = study.task_means({k: f"words-e2e-{part}" for k, (part, _) in tasks.items()}, quality)
control.insert(1, "obeyed", [records[k][success].mean() for k, (_, success) in tasks.items()])
page.table(
    control.rename_axis("task"),
    "Control on E2E, with 300 edits and 200 requests for each other task. For tags, Obeyed is the "
    "fraction of words that spaCy tags as asked.",
)

# %% tags=["hide-input"]
fact, tags, _, valued, three = (own["outputs"][0][:2] for own in records.values())
page.sentences(
    [(f"{field} → {value}", text) for _, field, value, text in fact]
    + [("tags", text) for text in tags]
    + [(f"tags, {value}", text) for _, value, text in valued]
    + [(", ".join(values), text) for *values, text in three],
    "The first two outputs of each task, each after its request.",
)

# %% tags=["conclusion", "remove-input"]
edit, diffusion, beam, both, fields = (own for _, own in control.iterrows())
kept, stated = records[edit.name]["others_kept"].mean(), records[both.name]["value_stated"].mean()

# %% [markdown] tags=["conclusion"]
# **An edit changes the requested fact in {eval}`f"{edit.obeyed:.0%}"` of the descriptions, and keeps {eval}`f"{kept:.0%}"` of their
# other facts.** Tags are followed at {eval}`f"{diffusion.obeyed:.0%}"` of the words. When the sentence must also state a fact, such as Italian food, that is
# {eval}`f"{both.obeyed:.0%}"`, and the fact is stated in {eval}`f"{stated:.0%}"` of the sentences. On the same targets {cite:t}`li2022` publish 90.0% for tags,
# and on the combined task 69.1% for tags and 63.7% for the fact. They use another tagger, and keep every sample where we keep the best draft. Three facts at once cost
# some fluency, but none is dropped, as one can be by [a sentence vector](sentence.ipynb).
#
# **Beam search follows the tags just as well.** That rival is a left-to-right model with the same size, vocabulary and tag guide,
# trained for about as long. Its eight beams take about as many passes of the network as diffusion's drafts do. Its NLL is
# {eval}`beam.nll_ratio` times real text's, against diffusion's {eval}`diffusion.nll_ratio`, but it contradicts itself less often, and
# diffusion's drafts are chosen for fluency. So we claim no win on tags. What diffusion offers is that one model also edits and takes keywords.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert fields.obeyed == 1 and fields.nll_ratio > diffusion.nll_ratio
assert abs(beam.obeyed - diffusion.obeyed) < 0.01 and beam.contradictions < diffusion.contradictions

# %% [markdown]
# ## Without any control

# %%
free = ["judge_mauve", "judge_detector", *quality]
free = study.task_means({"Word embeddings": "words-e2e-unconditional"}, free)
page.table(
    free.rename_axis("model"),
    "Free generation on E2E, for 300 sentences against as many held-out ones. The detector is a "
    "classifier of BERT's features, and 0.5 means that it can't tell samples from real text.",
)
curve = pd.concat(map(pd.DataFrame, study.task("words-e2e-steps")["rows"]))
page.figure(
    charts.lines(curve, "steps", ["nll_ratio", "contradictions"], log_x=True),
    "Quality against the number of sampling steps, for 100 sentences with one draft each. The "
    "preset takes 32 steps, and the best of four drafts.",
)

# %% [markdown] tags=["conclusion"]
# **Free generation is this model's weakness.** The detector tells its samples from real text
# {eval}`f"{free.judge_detector.item():.0%}"` of the time, and {eval}`f"{free.contradictions.item():.0%}"` of them contradict themselves. More steps
# make a sentence more fluent, but a denoiser this small doesn't reliably keep distant words consistent. It also has no pretrained
# grammar to lean on, so on a small and varied corpus such as SST, use a sentence vector.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert free.judge_detector.item() > 0.6
assert curve.groupby("steps")["nll_ratio"].mean().is_monotonic_decreasing

# %% tags=["conclusion", "remove-input"]
speed = study.task("words-e2e-speed").iloc[0]

# %% [markdown] tags=["conclusion"]
# ## What it costs
#
# On an idle machine ({eval}`"{hardware}, {precision}".format(**speed.provenance)`), timed steps put the preset's training at
# {eval}`round(speed.training_minutes)` minutes on E2E. A sentence with four drafts takes {eval}`speed.seconds["sentence"]["median"]` seconds.
# That is {eval}`f"{speed.fraction_of_matmul:.0%}"` of the arithmetic rate of `torch.mm` there, which is no ceiling: our linear layers
# [go through oneDNN](speed.ipynb).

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
# # Limits
#
# This page lists what our results can't show. *The thesis* is {cite:t}`dolman2023`, the study that this book rebuilds.

# %% [markdown] tags=["conclusion"]
# ## Of these results
#
# - **Nothing was trained at the thesis's scale.** Our denoisers are about a third to a hundredth of its sizes, and see a few hundredths
#   of its training examples. An effect here says nothing certain about one there.
# - **Our [main study](questions.ipynb) compares one pair of checkpoints for size**, and T5-base with the deeper denoiser has one of its three planned seeds.
# - **LoRA is untested on the thesis's model.** Our models of that kind were trained under an objective that let the latents grow. [The flow model](flow.ipynb) has the only sound test.
# - **The flow model's comparisons are of short runs**, with a recipe that was chosen on T5-small. Another encoder might prefer another noise level, and longer training might change their order.
# - The grids scored their floors with the tuned decoder only. A frozen decoder's floor is measured [once, for BART on SST](questions.ipynb#who-writes-the-english).
# - Our pilot study, which fills [the replication's tables](replication.ipynb), has one training seed for most settings, denoisers too narrow for their latents, and a length limit that truncates some samples.
# - **Every scored model was trained on a CPU.** A GPU has run only the tests and the timings. BART-small has only been timed, with random weights.
# - The runs used several virtual machines, whose speed drifts. So we compare only times that were measured together.

# %% [markdown]
# ## Of the method
#
# - **The metrics don't understand the text.** None checks that a sentence makes sense. A language model read a few samples for that, and no person did.
# - **A fine-tuned decoder shares the credit with the denoiser**, as does the *writer*, the language model that decodes a sentence vector. Its *floor*, the score
#   of what it writes from pure noise, shows what it does alone, but not how the parts divide the work.
# - **A classifier decides whether a sample has the requested label.** It was trained on SST's film reviews, and errs on real text too.
# - **The text is short, English, and of three narrow kinds.** Nothing here speaks for paragraphs.
#
# ## Of the replication
#
# - The thesis's code was not available. Where the thesis leaves a detail out, we follow the first code release of {cite:t}`lovelace2022`.
# - It doesn't state the objective with which LoRA trains the encoder. Ours is built to keep the latents from collapsing, and may be a different experiment.
# - Its tables give means and standard deviations, and not each seed's score. Our tests of its claims rest on those means.

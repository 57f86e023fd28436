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
# # What does a sentence cost?
#
# The denoiser runs once for every sampling step, and the decoder once for the sentence. So a parameter
# should cost more time in the one than in the other. The thesis fits a regression to its models' times. We do so too, on a CPU and on a GPU.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd
import statsmodels.formula.api as smf

from book.helpers import charts, page, published
from book.helpers.chapter import open_study
from book.helpers.factorial import coefficients, with_intervals
from ldlm_core.models.batching import batches_by_length
from ldlm_core.models.device import DEFAULT_BATCH_TOKENS

study = open_study(results)

# %% [markdown]
# ## The regression
#
# The thesis times each of its 30 models as it writes 1,000 sentences, with 250 sampling steps and four beams. It fits this by least squares:
#
# $$t = \beta_0 + \beta_1 S + \beta_2 L + \beta_3 E + \beta_4 D.$$
#
# Here $t$ is in seconds, $S$ is 1 for the SST corpus and 0 for E2E, and $L$ is 1 if the encoder was fine-tuned with LoRA.
# $E$ and $D$ are the millions of parameters in the encoder-decoder and in the denoiser.


# %%
def fitted(cells):
    terms = ["task", "lora", "encoder_m", "denoiser_m"]
    formula = "seconds ~ " + " + ".join(["1", *(k for k in terms if cells[k].nunique() > 1)])
    fit = smf.ols(formula, cells.astype({"lora": int})).fit()
    # Least squares gives each cell's error, had it been left out, without fitting again.
    return fit, cells.assign(residual=fit.resid, left_out=fit.get_influence().resid_press)


def summary(fit, cells):
    terms = with_intervals(coefficients(fit))["interval"]
    error = (cells["left_out"] / cells["seconds"]).abs().mean()
    return terms.to_dict() | {"R²": fit.rsquared, "Error on a cell left out": f"{error:.1%}"}


fit, thesis = fitted(published.cells())
page.figure(
    charts.lines(thesis, "denoiser_m", ["seconds", "residual"], by="encoder"),
    "The thesis's times for 1,000 sentences on a GTX 1080 Ti, and the residuals of our fit to them.",
    page.PUBLISHED,
)

# %% [markdown]
# Many residuals are far larger than a model's spread over seeds, so something outside the regression changed between models, such as the load on a shared machine.
#
# ## Our times
#
# Timing needs no trained weights, so `notebooks/inference_times.ipynb` can time a grid's models at their true sizes without training them.
# The latents' lengths are evenly spaced quantiles of the corpus's, and the decoder must write their mean length. All the models take
# turns on one idle device, in a new order each round, so that any drift in its speed falls on all alike.

# %% tags=["hide-input"]
fits = {"Fitted to the thesis's times": (fit, thesis)}
timings = sorted(study.records("inference").values(), key=lambda timing: timing["setting"]["n"])
for number, timing in enumerate(timings, 1):
    setting, cells = timing["setting"], study.timed_cells(timing)
    cells = cells.assign(seconds=cells["seconds"] * 1000 / setting["n"]).round({"denoiser_m": 1})
    title = f"Our pass {number} ({setting['hardware']})"
    _, cells = fits[title] = fitted(cells)
    about = "{n:,} sentences, in {precision}, with {sampling_steps} steps and {decoding} decoding"
    page.figure(
        charts.lines(cells, "denoiser_m", ["seconds", "residual"], by="encoder"),
        f"{title}: seconds per 1,000 sentences, and the residuals. "
        f"Timed on {about.format(**setting)}.",
    )
table = pd.DataFrame({title: summary(*own) for title, own in fits.items()})
table.insert(0, "Stated in the thesis", pd.Series(published.COEFFICIENTS))
page.table(
    table.rename_axis("term"),
    "The coefficients with their 95% intervals, in seconds for 1,000 sentences.",
    page.BOTH,
)

# %% tags=["conclusion", "remove-input"]
_, (cpu, cpu_cells), (gpu, gpu_cells) = fits.values()
on_cpu, on_gpu = (timing["setting"] for timing in timings)
bounds = coefficients(cpu)
least = int(bounds["low"]["denoiser_m"] / bounds["high"]["encoder_m"])
ratio = round(fit.params["denoiser_m"] / fit.params["encoder_m"])

# %% [markdown] tags=["conclusion"]
# **The denoiser's size sets the time on the thesis's GPU and on our CPU.** The thesis's stated coefficients come back from its
# table, up to rounding, and only the denoiser's differs from zero. There a parameter of the denoiser costs {eval}`ratio` times as much as one of
# the encoder-decoder. Our CPU's times, for the same {eval}`len(cpu_cells)` models, can't detect the encoder-decoder's cost, and the ends of the two intervals put that ratio above {eval}`least`.
# Since [the encoder-decoder is also where parameters help](size.ipynb), it is the cheaper half to grow.
#
# LoRA's adapters are in the encoder, which sampling doesn't use. Its true coefficient is therefore zero, and ours show how noisy
# two rounds on a virtual machine are. The CPU's seconds are scaled up from a batch of {eval}`on_cpu["n"]` sentences, so compare the pattern of the
# coefficients and not their size. BART-small has the published width and parameter count, and random weights. On the GPU, all three encoder-decoders had random weights.
#
# ## On a fast GPU
#
# **On an H100, none of the regression's four slopes differs from zero.** Every model writes its 1,000 sentences in {eval}`round(gpu_cells["seconds"].min())` to
# {eval}`round(gpu_cells["seconds"].max())` seconds, and another 100 million parameters in the denoiser cost at most
# {eval}`f"{100 * coefficients(gpu)['high']['denoiser_m']:.1f}"` seconds. After seeing that, we fitted one other term: how many times a denoiser layer is called
# in a sampling step, which is the number of layers times the number of batches.

# %% tags=["conclusion"]
tokens = DEFAULT_BATCH_TOKENS["cuda"]
batches = gpu_cells["lengths"].map(lambda own: len(list(batches_by_length(own, tokens))))
by_calls = smf.ols("seconds ~ calls", gpu_cells.assign(calls=batches * gpu_cells["layers"])).fit()

# %% [markdown] tags=["conclusion"]
# That term alone gives an R² of {eval}`by_calls.rsquared`, against {eval}`gpu.rsquared` for the thesis's four terms. The slowest models are T5-small's on SST, whose longer latents need five
# batches where the others need four. We infer that, at these sizes and the default `batch_tokens`, the GPU mostly waits for Python to launch its kernels. So on such a card, width is nearly free and depth is not.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
for own in (fit, cpu):
    assert list(own.pvalues.drop("Intercept") < 0.05) == [False, False, False, True]
assert len(cpu_cells) == len(gpu_cells) == len(thesis) and least > ratio
assert round(cpu_cells.query("encoder == 'bart_small'")["encoder_m"].mean(), -1) == 70
assert "H100" in on_gpu["hardware"] and (on_gpu["n"], on_gpu["batch_tokens"]) == (1000, 0)
assert (gpu.pvalues.drop("Intercept") > 0.05).all() and by_calls.rsquared > 0.8
slowest = gpu_cells.nlargest(2, "seconds").index
assert slowest.str.startswith("sst-t5_small").all()
assert set(batches[slowest]) == {5} and set(batches.drop(slowest)) == {4}

# %% [markdown] tags=["conclusion"]
# ## Do untrained weights take the same time?

# %% tags=["conclusion", "remove-input"]
(check,) = study.records("inference/trained").values()
times = study.timed_cells(check)
times["weights"] = times.index.str.split().str[-1]
times = times.pivot(index="encoder", columns="weights", values="seconds")
page.table(
    times,
    f"Seconds for {check['setting']['n']} sentences from two small models of SST on the CPU, each "
    "with its trained denoiser and with a random one.",
)
apart = (times["untrained"] / times["trained"] - 1).abs().max()

# %% [markdown] tags=["conclusion"]
# They do: the two differ by at most {eval}`f"{apart:.0%}"`.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert apart < 0.1

# %% [markdown]
# ## The thesis's times

# %% tags=["hide-input"]
page.table(
    thesis.set_index(["task", "encoder", "dim", "layers", "lora"])[["seconds", "seconds_sd"]],
    "The thesis's Table 4.6. Its second block for E2E is headed BART-small, and is BART-base here.",
    page.PUBLISHED,
)

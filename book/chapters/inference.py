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
# should cost more time in the one than in the other. The thesis fits a regression to its cells' times, and so do we.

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
from book.helpers.factorial import coefficients

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# **A parameter of the denoiser costs about ten times as much as one of the encoder-decoder**, in the thesis's times and in ours.
# Since [the encoder-decoder is also where parameters help](size.ipynb), it is the cheaper half to grow.

# %% [markdown]
# ## The regression


# %%
shown = ["seconds", "residual"]


def fitted(cells):
    terms = [
        term for term in ("task", "lora", "encoder_m", "denoiser_m") if cells[term].nunique() > 1
    ]
    fit = smf.ols(f"seconds ~ {' + '.join(terms)}", cells).fit()
    # Least squares gives each cell's error, had it been left out, without fitting again.
    left_out = fit.get_influence().resid_press
    return fit, cells.assign(predicted=fit.fittedvalues, residual=fit.resid, left_out=left_out)


fit, thesis = fitted(published.cells())
page.table(
    coefficients(fit).assign(stated=pd.Series(published.COEFFICIENTS)),
    "Our fit to the thesis's Table 4.6, in seconds for 1,000 sentences on a GTX 1080 Ti.",
    page.PUBLISHED,
)
page.figure(
    charts.lines(thesis, "denoiser_m", shown, by="encoder"),
    "The thesis's times, and the fit's residuals.",
    page.PUBLISHED,
)

# %% [markdown]
# The stated coefficients come back, up to the rounding of the table. Only the denoiser's differs from zero. Many residuals are
# far larger than a cell's spread over seeds, so something outside the model changed between cells, such as the load on a shared machine.
#
# ## Our times
#
# The times that a run records while it is scored can't be used, since cells run on different days and machines.
# `inference_times.ipynb` makes a pass of its own on one idle device, and each pass gets its own fit.

# %%
fits = {"published": (fit, thesis)}
for number, timing in enumerate(study.records("inference").values(), 1):
    own, cells = fits[f"our pass {number}"] = fitted(study.timed_cells(timing))
    about = "{n} sentences on {hardware}, in {precision}".format(**timing["setting"])
    about += ", interleaved" if timing["setting"].get("interleaved") else ""
    page.table(coefficients(own), f"Pass {number}, in seconds for {about}.")
    page.figure(
        charts.lines(cells.round({"denoiser_m": 1}), "denoiser_m", shown, by="encoder"),
        f"The times of pass {number}, and the fit's residuals.",
    )


# %%
def summary(fit, cells):
    return {
        "cells": len(cells),
        "denoiser's cost over encoder's": fit.params["denoiser_m"] / fit.params["encoder_m"],
        "R²": fit.rsquared,
        "error on a cell left out, %": 100 * (cells["left_out"] / cells["seconds"]).abs().mean(),
    }


passes = pd.DataFrame([summary(*own) for own in fits.values()], pd.Index(fits, name="times"))
page.table(passes, "How well each fit predicts.", page.BOTH)

# %% [markdown] tags=["conclusion"]
# The ratio depends on the number of sampling steps and on the way of decoding, so the agreement is partly chance: we take a tenth
# of the thesis's steps, and a quarter of its beams. No pass of ours covers a whole grid, since a pass needs the weights and the cells ran on several
# machines. Passes 1 and 3, on the laptop grid, timed one cell after another, so a machine's drift may be in their coefficients.
#
# Pass 2 interleaves five cells of the answers grid, which spreads any drift over them all. It gives the same ratio, but five cells are too few:
# both of its slopes' intervals include zero, and it misses a cell left out by {eval}`passes.iloc[2, -1]`% on average.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert passes["denoiser's cost over encoder's"].between(8, 12).all()
assert list(fit.pvalues.drop("Intercept") < 0.05) == [False, False, False, True]
settings = [timing["setting"] for timing in study.records("inference").values()]
assert ["interleaved" in setting for setting in settings] == [False, True, False]
interleaved, cells = fits["our pass 2"]
assert len(cells) == 5 and (interleaved.pvalues.drop("Intercept") > 0.05).all()

# %% tags=["hide-input"]
page.table(
    thesis.set_index(["task", "encoder", "dim", "layers", "lora"])[["seconds", "seconds_sd"]],
    "The thesis's Table 4.6. Its second block for E2E is headed BART-small, and is BART-base here.",
    page.PUBLISHED,
)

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
# # Compare runs
#
# This notebook estimates what each setting did, for any folder of runs. Runs that can't be compared,
# because they differ in their corpus, oracle (the model that scores the text), sample size or scoring
# version, are reported as separate groups. Tables are saved as CSV and LaTeX, and figures as PDF.
#
# ```
# papermill compare_runs.ipynb out.ipynb -p results results
# ```

# %% tags=["parameters"]
# Parameters
results = "results"  # A runs folder, or the results folder of a grid
where = None  # A pandas query that selects runs, such as "dim > 128 and not lora"
factor = None  # The setting whose effect you want; None takes each that varies
metric = None  # None takes the first that all runs have: judge_mauve, mauve, perplexity_median
split = None  # The real text: validation, test or held_out. None takes held_out, or else test
scores = "scores"  # Or the name of a rescoring, to read in place of the runs' own scores
report = "report"  # The folder for the tables and figures, which replace an earlier report's

# %%
# %matplotlib inline
from ldlm_core import load_results
from ldlm_core.study import display, notebook
from ldlm_core.study.report import as_text, comparable_groups, save_report

notebook.show_progress()
notebook.read_parameters(globals(), "results where factor metric split scores report")
table = load_results(str(results), str(scores))
groups = comparable_groups(table, metric, split, where, factor)

# %% [markdown]
# ## Scores
#
# Each trained model's score is its mean over sampling seeds. The table names the runs, gives the mean and s.d. over
# their models, and then the settings that differ. `failed` counts the models that are left out because their training diverged or collapsed.

# %%
for group in groups:
    print(group.title)
    display.show(as_text(group.scores))

# %% [markdown]
# ## Effects
#
# Each value of a setting is compared with its first, over models that differ in nothing else. `low` and
# `high` bound the 95% confidence interval.

# %%
for group in groups:
    print(group.title)
    display.show(as_text(group.effects), group.effects_figure())

# %% [markdown]
# ## Loss, and cost against quality
#
# Losses can be compared only under one encoder, noise schedule and `loss`, and times only on one machine.

# %%
for group in groups:
    print(group.title)
    display.show(group.training_figure())

# %% [markdown]
# ## Samples
#
# These are the first three sentences of one model for each combination of settings, so none is
# cherry-picked. Sentences in the same column start from the same seed.

# %%
for group in groups:
    print(group.title)
    display.show(group.samples)

# %%
save_report(groups, str(report))
for group in groups:
    notebook.announce(f"{group.title}:\n{as_text(group.scores).to_string(index=False)}")
notebook.announce(f"Report: {report}")
print(f"The tables and figures are in {report}.")

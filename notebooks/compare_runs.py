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
# What each setting did, for any folder of runs. The tables are saved as CSV and LaTeX, and the figures
# as PDF.
#
# ```
# papermill compare_runs.ipynb out.ipynb -p results results
# ```

# %% tags=["parameters"]
# Parameters
results = "results"  # A runs folder, or the results folder of a grid
metric = None  # None is judge_mauve if every run has it, and else mauve
split = "test"  # The real text: validation while you choose settings, then test
scores = "scores"  # Or the name of a rescoring, to read in place of the runs' own scores
report = "report"  # The folder for the tables and figures

# %%
# %matplotlib inline
from pathlib import Path

import pandas as pd

from ldlm_core import InputError, compare, load_results
from ldlm_core.evaluation.scores import heading
from ldlm_core.experiment.results import read_history, read_samples
from ldlm_core.study import display, figures, notebook
from ldlm_core.study.comparison import comparable_scores, varied
from ldlm_core.study.export import save_table

notebook.show_progress()
notebook.read_parameters(globals(), "results metric split scores report")
table, folder = load_results(str(results), str(scores)), Path(str(report))
is_judged = table.groupby("run")["metric"].agg(lambda own: "judge_mauve" in set(own)).all()
chosen = metric or ("judge_mauve" if is_judged else "mauve")
factors = varied(table)
settings = [name for group in factors for name in group] or ["dataset"]
print(
    f"{table['run'].nunique()} runs, which differ in: {', '.join(settings) if factors else 'seed'}"
)

# %% [markdown]
# ## Scores
#
# Each trained model's mean over its sampling seeds, and then the mean and s.d. over those models.

# %%
rows = comparable_scores(table, chosen, split=split)
models = rows.groupby([*settings, "trained_model"], as_index=False).agg(
    value=("value", "mean"), seconds=("training_seconds", "first"), folder=("folder", "first")
)
cells = models.groupby(settings)["value"].agg(mean="mean", sd="std", models="size").reset_index()
cells = cells.assign(metric=chosen, n=rows["n"].iloc[0], oracle=rows["oracle"].iloc[0])
save_table(cells, folder, "scores")
display.show(cells.round(3))

# %% [markdown]
# ## Effects
#
# Each level against its setting's first, over models that differ in nothing else, with a 95% interval.

# %%
found = {}
for group in factors:
    try:
        found[", ".join(group)] = compare(table, group, chosen, split=split)
    except InputError as error:
        print(error)
if found:
    effects = pd.concat(found, names=["factor", "level"]).reset_index()
    save_table(effects, folder, "effects")
    display.show(effects.round(3))
    figures.save(figures.forest(effects, chosen), folder / "effects.pdf")

# %% [markdown]
# ## Loss, and cost against quality
#
# Losses can be compared only under one corpus, encoder, schedule and `loss`, and times only on one
# machine.

# %%
models["cell"] = models[settings].astype(str).agg(", ".join, axis=1)
figure, (loss, cost) = figures.new_figure(panels=2, height=3.4 + 0.08 * len(cells))
for number, (cell, own) in enumerate(models.groupby("cell", sort=False)):
    style = figures.series(number)
    for history in map(read_history, own["folder"]):
        loss.plot("step", "validation_loss", data=history.dropna(subset="validation_loss"), **style)
    cost.plot(own["seconds"], own["value"], linestyle="", label=figures.literal(cell), **style)
loss.set(xlabel="Step", ylabel="Validation loss")
cost.set(xlabel="Seconds of training", ylabel=heading(chosen))
figures.save(figures.one_legend(figure, ", ".join(settings), [cost]), folder / "training.pdf")

# %% [markdown]
# ## Samples
#
# The first three of each cell's first model, never picked. Sentence i has the same seed in each.

# %%
first = models.drop_duplicates("cell").set_index(settings)["folder"].map(read_samples)
texts = first.map(lambda own: own.query("variant == 'model' and label.isna()")["text"].head(3))
samples = pd.DataFrame(map(list, texts), first.index).rename(columns=lambda i: f"Sentence {i + 1}")
save_table(samples.reset_index(), folder, "samples")
display.show(samples)

# %%
notebook.announce(f"{cells.round(3).to_string(index=False)}\nReport: {folder.absolute()}")
print(f"The tables and figures are in {folder}.")

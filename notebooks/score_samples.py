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
# # Score any samples
#
# The sentences may come from any model: in a file, or in the record of a run whose weights are gone.
# They go through the same evaluation as a run's, and real text's scores stand beside them.
#
# ```
# papermill score_samples.ipynb out.ipynb -p samples mine.txt -p dataset e2e
# papermill score_samples.ipynb out.ipynb -p samples "../book/results/runs/laptop-*" -p name again
# ```

# %% tags=["parameters"]
# Parameters
samples = "../book/results/runs/laptop-sst"  # A file, run or record; * takes several
dataset = None  # The model's training corpus, or a run trained on it. A run knows its own
encoding = "utf-8"  # Of the file, and of a corpus that is a file
text_column = "auto"  # The file's column of sentences; auto takes text
source_column = "auto"  # For edits, the column of their inputs; auto takes original or source
reference_column = "auto"  # For edits, their columns of references, between commas; auto takes reference, ref0 and the like
label_column = "auto"  # For edits, the column of the labels that were asked for; auto takes label
classifier = "auto"  # Classifier that checks those labels; auto takes sentiment if they suit it
split = "auto"  # test, validation or held_out; auto takes held_out on E2E, and otherwise test
oracle = "gpt2"  # Causal language model behind MAUVE and perplexity, or none
judge = "bert"  # Masked language model behind judge_mauve and judge_detector, or none
variants = None  # A run's variants to score, between commas; None takes all
n = None  # Sentences in each evaluation subset; None divides all of them among the subsets
draws = 1  # Number of disjoint subsets, each scored against other real sentences
seed = 0  # Seed for drawing the subsets and the real sentences
name = None  # Store the scores beside their source, as NAME.csv and NAME.json
device = "auto"  # auto, cpu, cuda or cuda:N

# %%
from ldlm_core.study import display, notebook
from ldlm_core.study.rescoring import Rescoring, describe, rescore

notebook.show_progress()
scores = rescore(Rescoring(**notebook.read_parameters(globals(), Rescoring.model_fields)))

# %% [markdown]
# The `reference` column is real text, and is the mark to reach. Cells are the mean ± s.d. over the subsets.
# Scores can be compared only at the same n, against the same corpus, and under the same oracle and judge.

# %%
for source, own in scores.items():
    summary, table = "\n".join(describe(source, own)), display.metrics_table(own).T
    print(summary)
    display.show(table)
    notebook.announce(f"{summary}\n\n{table.to_string()}")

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
# They go through the same scoring as a run's, and real text's scores stand beside them.
#
# ```
# papermill score_samples.ipynb out.ipynb -p samples mine.txt -p dataset e2e
# papermill score_samples.ipynb out.ipynb -p samples "../book/results/runs/laptop-*" -p name again
# ```

# %% tags=["parameters"]
# Parameters
samples = (
    "../book/results/runs/laptop-sst"  # A file of sentences, or a run or record; * takes several
)
dataset = None  # The real text; None is a record's own corpus, and sst for a file
text_column = "auto"  # The file's column of sentences
split = "test"  # test, validation or, on E2E, held_out
oracle = "gpt2"  # Causal language model behind MAUVE and perplexity, or none
judge = "bert"  # Masked language model behind judge_mauve and judge_detector, or none
variants = None  # A record's variants to score, between commas; None takes all
n = None  # Sentences in each draw; None shares out all of them
draws = 1  # Sets of n, each against other real sentences
seed = 0  # Seed of the first draw of real sentences
name = None  # Store the scores beside their source, as NAME.csv and NAME.json
device = "auto"  # auto, cpu, cuda or cuda:N

# %%
from ldlm_core.study import display, notebook
from ldlm_core.study.rescoring import Rescoring, rescore

notebook.show_progress()
scores = rescore(
    Rescoring(
        **notebook.read_parameters(
            globals(),
            "samples dataset text_column split oracle judge variants n draws seed name device",
        )
    )
)

# %% [markdown]
# The `reference` column is real text, and is the mark to reach. Cells are the mean ± s.d. over draws.
# Scores can be compared only at the same n, and under the same oracle and judge.

# %%
for source, own in scores.items():
    table = display.metrics_table(own).T.rename_axis(source)
    display.show(table)
    notebook.announce(table.to_string())

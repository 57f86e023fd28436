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
# # Describe a corpus
#
# The book is built without the data, so what it says of a corpus comes from this record: sizes,
# lengths, and how real text scores at each sample size. The record holds no text.
#
# ```
# papermill describe_corpus.ipynb out.ipynb -p dataset sst -p results ../book/results
# ```

# %% tags=["parameters"]
# Parameters
dataset = "sst"  # e2e, sst, demo, or your file or folder
results = "."  # The record is written to corpora/ in this folder

# %%
from pathlib import Path

from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import charts
from ldlm_core import load_corpus
from ldlm_core.models.files import write_record
from ldlm_core.study import display
from notebooks.helpers.corpus_record import describe_corpus

# %matplotlib inline
notebook.read_parameters(globals(), "dataset results")
corpus = load_corpus(dataset)
described = describe_corpus(corpus)
write_record(Path(results) / "corpora" / f"{corpus.name}.json", described)
display.show(pd.DataFrame(described["splits"]).T)

# %%
charts.lines(pd.DataFrame(described["test_text"], columns=["n", "diversity"]), "n", "diversity")

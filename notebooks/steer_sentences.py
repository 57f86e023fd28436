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
# # Steering sentence vectors
#
# How often a guide is obeyed, beside a fitted Gaussian under the same guides and a plain writer that
# keeps the best of its drafts. On E2E the guides ask for fields of a restaurant's description. On a
# corpus of two labels they ask for a label, and flip it in real sentences.
#
# ```
# papermill steer_sentences.ipynb out.ipynb -p settings ../params/sentence-sst.yaml \
#     -p record ../book/results/steering/sentence-sst.json
# ```

# %% tags=["parameters"]
# Parameters
settings = "../params/sentence-sst.yaml"  # The run's file. It is trained if it isn't yet
split = "test"  # Or held_out, on E2E; or validation, to choose settings without the rivals
n = 500  # Sentences for each task and method
weight = None  # Of each guide; None takes the usual
temperature = None  # Of every method's words; None takes the run's
writer_penalty = None  # The writer's repetition penalty; None takes the run's
strengths = "0.05 0.12 0.25 1"  # Of the rewriting that flips a label
timing_rounds = 0  # Above 0, it only times 1,000 sentences. Run nothing else meanwhile
record = "steering.json"  # Where the figures are written

# %%
from ldlm_core.study import notebook

notebook.read_parameters(
    globals(), "settings split n weight temperature writer_penalty strengths timing_rounds record"
)
notebook.use_helpers()

from pathlib import Path

import pandas as pd
import yaml

from ldlm_core import Config
from ldlm_core.models.files import write_record
from ldlm_core.models.sentence.guides import CLASS_WEIGHT
from ldlm_core.study import display
from ldlm_core.study.config import listed
from ldlm_core.study.experiment.pipeline import Experiment
from ldlm_core.study.provenance import provenance
from notebooks.helpers.steering.fields import Fields
from notebooks.helpers.steering.labels import Labels
from notebooks.helpers.steering.rivals import Rivals

notebook.show_progress()
config = Config(**yaml.safe_load(Path(settings).read_text("utf-8")))
given = {"temperature": temperature, "writer_penalty": writer_penalty}
experiment = Experiment(config.replace(**{k: v for k, v in given.items() if v is not None}))
made_by, rivals = provenance(experiment.compute), Rivals(experiment, n)
weight = CLASS_WEIGHT if weight is None else weight
task = (Fields if experiment.corpus.name == "e2e" else Labels)(rivals, split, weight)

# %%
if timing_rounds:
    guides = [probe.toward(probe.labels[0], weight) for probe in task.probes.values()][:3]
    found = {"seconds": rivals.seconds(guides, 2 * n, timing_rounds)}
    table = pd.DataFrame(found["seconds"])
else:
    trials = list(task.trials(with_rivals=split != "validation"))
    if isinstance(task, Labels):
        trials += task.flips(list(map(float, listed(strengths))))
    accuracies = {name: probe.accuracy for name, probe in task.probes.items()}
    found = {"split": split, "probe_accuracy": accuracies, "trials": trials}
    table = pd.DataFrame(trials).drop(columns="samples")
about = {
    "run": experiment.path.name,
    **{name: getattr(experiment.config, name) for name in given},
    "weight": weight,
}
write_record(Path(record), {**about, **found, "provenance": made_by})
display.show(table.round(3))
notebook.announce(table.round(3).to_string())

"""The explorer of `notebooks/inspect_samples.ipynb`. Only `widgets/` knows ipywidgets."""

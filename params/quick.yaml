# The run of `make quick`, for the notebooks that take a run's file.
preset: quick
dataset: e2e

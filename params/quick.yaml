# The committed run quick-e2e, for the notebooks that take a run's file.
preset: quick
dataset: e2e
hold_out: false
judge: none

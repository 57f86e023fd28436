# The tuned preset on E2E, with two fifths of its training.
preset: tuned
dataset: e2e
steps: 1600
decoder_steps: 240
baseline_learning_rate: 2.0e-4

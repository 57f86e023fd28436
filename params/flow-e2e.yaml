# The flow model, larger and trained for longer than the preset's.
preset: flow
dataset: e2e
train_limit: 20000
dim: 256
steps: 4000
batch_size: 48
learning_rate: 5.0e-3
samples: 1000

# The flow model, larger than the preset's, and sized for 40 minutes of training on two cores.
preset: flow
dataset: e2e
train_limit: 30000
dim: 256
steps: 6800
batch_size: 48
learning_rate: 5.0e-3
precision: fp32
samples: 1000

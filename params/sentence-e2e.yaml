# Sentence vectors on E2E, with their rivals.
preset: quick
dataset: e2e
hold_out: true
train_limit: 12000
writer_steps: 640
layers: 3
steps: 8000
temperature: 1.0
samples: 1000
sampling_repeats: 1
pool_samples: false
oracle: gpt2
judge: bert
gaussian_floor: true
plain_writer: true
class_samples: 50
writer_penalty: 1.0  # as in the committed records

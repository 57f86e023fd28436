# Sentence vectors on SST, with their rivals. MiniLM's vector holds little sentiment, and e5's more.
preset: quick
dataset: sst
train_limit: 0
encoder: e5_small
writer: gpt2  # chosen on validation text
writer_steps: 520
temperature: 0.95
samples: 1000
sampling_repeats: 1
pool_samples: false
oracle: gpt2
judge: bert
gaussian_floor: true
plain_writer: true
class_samples: 100
classifier: sentiment
writer_penalty: 1.0  # as in the committed records

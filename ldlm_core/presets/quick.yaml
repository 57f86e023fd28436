# Sentence vectors, with the text, steps and scoring cut to minutes on a CPU.
latent: sentence
train_limit: 6000
writer_steps: 280
steps: 1200
samples: 100
sampling_repeats: 2
class_samples: 50
pool_samples: true
oracle: distilgpt2
judge: bert
hold_out: true

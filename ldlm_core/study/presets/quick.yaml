# Sentence vectors, with the text, steps and scoring cut to minutes on a CPU.
latent: sentence
train_limit: 6000
writer_steps: 280
steps: 1200
# Each sampling seed is compared with its own draw of real text, so one seed reads the least.
samples: 200
sampling_repeats: 1
class_samples: 100
pool_samples: true
oracle: distilgpt2
judge: bert
hold_out: true

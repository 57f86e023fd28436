# Every stage once, as briefly as possible. Its text and scores mean nothing.
train_limit: 256
dim: 64
layers: 1
steps: 40
batch_size: 16
learning_rate: 3.0e-3
warmup_steps: 5
encoder_learning_rate: 2.0e-4
adapt_share: 0.1
decoder_steps: 4
sampling_steps: 5
decoding: greedy
samples: 10
sampling_repeats: 2
pool_samples: true
mauve_repeats: 1
oracle: distilgpt2

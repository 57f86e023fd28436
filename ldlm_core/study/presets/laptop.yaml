# The thesis's model and objective, with size, steps, rate and evaluation scaled to a CPU.
dim: 256
layers: 4
steps: 2000
batch_size: 32
learning_rate: 1.0e-3
warmup_steps: 100
encoder_learning_rate: 2.0e-4
adapt_share: 0.05
decoder_steps: 150
sampling_steps: 25
decoding: greedy
samples: 100
pool_samples: true
oracle: gpt2
judge: bert
hold_out: true

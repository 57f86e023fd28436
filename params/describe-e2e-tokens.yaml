# The same task with token latents, cut to a quarter of an hour on a CPU.
preset: laptop
dataset: e2e
source_column: mr
hold_out: false
train_limit: 8000
denoiser: compact
optimiser: muon
learning_rate: 5.0e-3
dropout: 0.0
self_conditioning: false
steps: 1200
ema_decay: 0.99
sampling_steps: 10
guidance: 2.0

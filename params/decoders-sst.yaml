# The main study's BART-base model with two blocks, with each control that replaces its decoder or its denoiser.
preset: laptop
dataset: sst
denoiser: compact
dim: 384
layers: 2
dropout: 0.0
optimiser: muon
learning_rate: 3.0e-3
warmup_steps: 50
steps: 1200
class_conditioning: false
other_decoders: true
gaussian_floor: true
samples: 300
sampling_repeats: 1
precision: fp32

# What denoiser=pretrained changes in the recipe for latent=words. It is no preset of its own.
steps: 700
batch_size: 32
optimiser: adamw
learning_rate: 1.0e-3

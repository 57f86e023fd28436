"""The latent spaces. `space.py` says what one must provide, and each has a file of its own."""

"""Diffusion over sequences of vectors. It knows tensors, not text, files or pretrained models."""

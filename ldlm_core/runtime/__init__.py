"""This package supports every stage, with the device, pretrained models, batching and storage."""

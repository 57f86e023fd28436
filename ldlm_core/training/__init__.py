"""One resumable training loop, and the trainers for denoisers and language models."""

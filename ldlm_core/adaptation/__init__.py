"""Training the pretrained model too: its encoder beside the denoiser, its decoder afterwards."""

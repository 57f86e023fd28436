"""The editing and control tasks on which the latent space of words is measured."""

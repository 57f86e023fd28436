"""Run every cell of a grid through the experiment notebook, on one machine or on Slurm."""

"""Run each experiment (cell) of a grid file through the experiment notebook, locally or on Slurm.

`plan` reads and checks the grid, `cell` runs one cell, `runners` hand cells to this machine's
devices or to Slurm, and `command` joins them.
"""

DEFAULT_GRES, DEFAULT_TIME = "gpu:1", "4:00:00"  # of a Slurm job

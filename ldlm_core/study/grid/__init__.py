"""Run each experiment (cell) of a grid file through the experiment notebook, locally or on Slurm.

`plan` reads and checks the grid, `cell` runs one cell, `runners` hand cells to this machine's
devices or to Slurm, `costs` estimates them, and `command` joins these.
"""

from pathlib import Path

DATA = Path(__file__).with_name("data")  # which `make generate` writes
DEFAULT_GRES, DEFAULT_TIME = "gpu:1", "4:00:00"  # of a Slurm job

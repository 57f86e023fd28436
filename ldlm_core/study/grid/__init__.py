"""Run each experiment (cell) of a grid file through the experiment notebook, locally or on Slurm.

`plan` reads and checks the grid, `cell` runs one cell, `runners` hand cells to this machine's
devices or to Slurm, and `command` joins them.
"""

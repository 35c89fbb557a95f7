"""Train many runs, on this machine or on SLURM. `train -m` and `reproduce` both launch through this package."""

"""Many runs from one file, here or on SLURM."""

"""Train many runs with the zoo, on this machine or on a Slurm cluster."""

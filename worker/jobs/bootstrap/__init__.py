"""The `bootstrap` job: the distribution of each metric, for predictions from a job or from anywhere else."""

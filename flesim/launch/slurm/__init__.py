"""A run on a Slurm cluster, as one or several partitions."""

#!/bin/bash
# The job that `flesim submit` hands to sbatch. Users' text reaches it only as arguments.
#SBATCH --job-name=flesim
#SBATCH --open-mode=append
#SBATCH --signal=TERM@60
python=$1 folder=$2

# scancel sends SIGTERM to this shell as well as to the roles. It stays, to merge what they drain.
trap : TERM
srun --label --kill-on-bad-exit=0 --wait=0 "$python" -P -m flesim.launch.slurm.task "$folder"
roles=$?
rm -f "$folder"/.over-*
"$python" -P -m flesim report "$folder" && exit "$roles"

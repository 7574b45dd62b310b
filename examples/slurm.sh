#!/usr/bin/env bash
# Two hosts with four GPUs each: sbatch examples/slurm.sh DATA RUN
# Both paths must be on a file system that the hosts share.
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Each task finds its rank and its peers in Slurm's variables.
srun etude train world-small --data "$1" --out "$2" --batch-size 256 --microbatch-size 32
status=$?

# Two minutes before the time is up, SIGUSR1 makes the run save and exit with 128 plus its number.
# The requeued job runs the same command, which resumes.
if ((status == 128 + $(kill -l USR1))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

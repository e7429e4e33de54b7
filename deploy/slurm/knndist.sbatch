#!/usr/bin/env bash
# One allocation that starts its own scheduler and workers, and requeues itself until it is done:
#
#     sbatch --nodes=8 --mem=64G deploy/slurm/knndist.sbatch run job.toml
#
# The arguments go to knndist, which has to be on PATH. Give sbatch --mem or --mem-per-cpu; neither
# is set here, because sbatch refuses to mix them. Other flags given to sbatch overrule these:
#
#SBATCH --job-name=knndist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# It bounds what a job costs if its wall-time is too short to reach a checkpoint.
most_requeues=${KNNDIST_MOST_REQUEUES:-20}
time_is_up=false

knndist "$@" --cluster srun &
job=$!
trap 'time_is_up=true; kill -TERM "$job"' USR1
trap 'kill -TERM "$job"' TERM

# A signal ends the first wait early. The second gives the status in either case.
while kill -0 "$job" 2>/dev/null; do wait "$job"; done
wait "$job"
status=$?

if $time_is_up && ((status != 0 && ${SLURM_RESTART_COUNT:-0} < most_requeues)); then
    echo "The wall-time is near, so job $SLURM_JOB_ID goes back into the queue." >&2
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

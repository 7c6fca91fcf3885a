#!/bin/bash
#SBATCH --job-name={name}
#SBATCH --ntasks={tasks}
#SBATCH --cpus-per-task={cpus}
{resources}#SBATCH --output={name}-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail

easgd={easgd}
run_dir={run_dir}
config={config}

cd {folder}
mkdir -p "$run_dir"
printf %s "$config" >"$run_dir/submitted.yaml"
failures=$run_dir/.failures
rm -rf "$failures"
mkdir "$failures"
{keygen}
# The ports differ from job to job, since another may share a host.
task=("$easgd" task "$run_dir/submitted.yaml" "--run-dir=$run_dir" --ps={servers} --max-restarts=3
  "--note-failure=$failures" "--port=$((10000 + SLURM_JOB_ID % 300 * 64))"{arguments})

# Slurm signals this shell when it cancels, requeues or preempts the job, but not before its time
# limit. The tasks save either way.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM
code=0
srun --export=ALL --kill-on-bad-exit=0 --wait=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  "${{task[@]}}" || code=$?

# srun exits with 1 if any process ever ran out of memory, even one that was started again. So the
# tasks' own codes and the run's summary come first.
has_ended_as() {{
  [[ $run_dir/summary.json -nt $run_dir/submitted.yaml ]] &&
    grep -Eq "\"status\": ?\"$1\"" "$run_dir/summary.json"
}}
worst=$(find "$failures" -type f -printf '%f\n' | sort -n | tail -n 1)
if [[ -n $worst ]]; then
  code=$worst
elif has_ended_as finished; then
  code=0
elif has_ended_as interrupted; then
  code=143
fi

# 143: the time limit is near. 200: a task stayed unreachable, which is also what servers say when
# the workers have failed to start. So only a job that has trained gets another turn.
if ! $ended_by_slurm && ((code == 143 || code == 200)) && ((${{SLURM_RESTART_COUNT:-0}} < 20)) &&
  [[ $run_dir/metrics.jsonl -nt $run_dir/submitted.yaml ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"

#!/bin/bash
# Usage: sbatch recipes/slurm.sbatch --config recipes/ttc.toml --targets targets.jsonl --shard --out runs/aimed
# This script has not been run on a Slurm cluster.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --requeue

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# --resume starts the run if there is none, so a job that is pre-empted or out of time only needs submitting again.
srun --kill-on-bad-exit torchrun --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
  --rdzv-backend c10d --rdzv-endpoint "$first_node:29500" --rdzv-id "$SLURM_JOB_ID" \
  -m stepwell train --resume "$@"

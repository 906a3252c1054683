#!/usr/bin/env bash
# Usage: slurm.sh CORPUS OUT. Set SPEECHPROBE_CACHE to a folder that every node can reach.
set -euo pipefail
shards=32
model=wav2vec2
run=$(printf '%q ' speechprobe run "$1" --model "$model" --out "$2" --cache "${SPEECHPROBE_CACHE:?}")

# Compute nodes often have no network.
speechprobe download "$model"
speechprobe download spacy

array=$(sbatch --parsable --array="1-$shards" --cpus-per-task=8 --mem=16G \
  --wrap "$run --jobs 8 --shard \$SLURM_ARRAY_TASK_ID/$shards")
sbatch --dependency="afterok:${array%%;*}" --cpus-per-task=16 --mem=64G --wrap "$run --jobs 16"

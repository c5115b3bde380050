#!/bin/sh
# sbatch examples/slurm.sh recipe.yaml output_dir=/shared/run
# Two minutes before its time is up, the job saves and exits. Submitting it again resumes.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@120

srun --mpi=pmix --kill-on-bad-exit proa train "$@" \
    tensor_model_parallel_size=4 sequence_parallel=true pipeline_model_parallel_size=2 \
    sharding=stage1 overwrite_output_dir=false

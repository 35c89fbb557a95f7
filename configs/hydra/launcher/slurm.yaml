# Sweeps as SLURM job arrays. trainer.devices sets the GPUs per job
_target_: hydra_plugins.medexp_launcher.MedexpLauncher
kind: slurm
partition: null # as in sbatch
account: null # as in sbatch
qos: null # as in sbatch
constraint: null # as in sbatch
timeout_min: 240 # a job's time limit; a run that exceeds it is requeued, and resumes
cpus_per_device: 4 # cores per device
mem_gb_per_device: null # null is the cluster's default
array_parallelism: 256 # the maximum number of concurrent jobs
setup: [] # shell lines before the job, such as `module load cuda`
sbatch: {} # other options, as in +hydra.launcher.sbatch.gres=gpu:a100:1
detach: false # return once the runs are launched

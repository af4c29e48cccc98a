# One Slurm job per block. Partition, account and time go under `slurm` in config/config.yaml.
executor: slurm
jobs: 100
latency-wait: 60
# With sacct, a cancelled job or a cluster without accounting hangs the run.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 5
slurm-jobname-prefix: infersweep

# Paths are relative to this file. `snakemake --config KEY=VALUE` overrides a key.
experiments: [experiments/demo.yaml]  # files, folders or globs
results: ../results
profile: local  # what `dvc repro` and `infersweep run` use: local, slurm or ray

# The site's settings. Experiments inherit them, and may override them.
hardware: local  # a label such as h200x8; points measured under another label are other points
# cluster: {gpus_per_node: 8, subnet: 10.0.0.0/24}
# slurm: {partition: batch, account: perf, time: "02:00:00", setup: [module load cuda]}
# ray: {address: "http://127.0.0.1:8265"}

# One Ray job per block. The cluster's address goes under `ray` in config/config.yaml.
executor: ray
jobs: 100
latency-wait: 60
seconds-between-status-checks: 2

# infersweep knows what is missing, so each stage always runs, and is quick when nothing is.
# Without `persist`, DVC would delete the results before measuring.
stages:
  datasets:
    desc: Fetch the named datasets that missing points need
    cmd: infersweep stage datasets
    always_changed: true
    outs:
      - datasets: {persist: true}
  measure:
    desc: Run Snakemake under the profile in config/config.yaml, and write the reports
    cmd: infersweep stage measure
    always_changed: true
    deps: [config, datasets]
    outs:
      - results: {persist: true}
  metrics:
    desc: Gather the headline figures and curves, for git
    cmd: infersweep stage metrics
    deps: [config, results]
    outs:
      - metrics/curves.csv: {cache: false}
    metrics:
      - metrics/headline.json: {cache: false}
  check:
    desc: Fail for failed points and gates, now that the good points are recorded
    cmd: infersweep stage check
    always_changed: true
    deps: [metrics/headline.json]

plots:
  - throughput:
      x: load
      y: {metrics/curves.csv: output_tokens_per_s}
      y_label: output tokens/s
      template: config/dvc-curves.json
  - time to first token:
      x: load
      y: {metrics/curves.csv: ttft_ms_p50}
      y_label: TTFT p50 (ms)
      template: config/dvc-curves.json
  - time per output token:
      x: load
      y: {metrics/curves.csv: tpot_ms_p50}
      y_label: TPOT p50 (ms)
      template: config/dvc-curves.json

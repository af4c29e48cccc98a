description: The cheapest way to serve a demand within an SLO, tuned on the simulated engine
server:
  engine: sim
  args: {ttft-ms: 10, tpot-ms: 8}
load:
  input_tokens: 64
  output_tokens: 10
  rounds: 10
sweep:
  server.args.max-num-seqs: [4, 16, 64]
  server.args.tpot-ms-per-seq: [1.6, 0.8, 0.4]  # stands for ever quicker kernels
  server.args.prefix-cache: [true, false]
  load.concurrency: [2, 4, 8, 16, 32, 64]
slo:
  ttft_ms: {p90: 150}
  tpot_ms: {p50: 26}
tune:
  metric: output_tokens_per_s
  budget: {launches: 16}
cost: {gpu_hour: 2.5}
demand: {requests_per_s: 1000}

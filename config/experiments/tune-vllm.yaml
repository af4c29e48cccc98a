description: vLLM's usual knobs, tuned for throughput per GPU on one node with 8 GPUs
hardware: h200x8
cluster: {gpus_per_node: 8}
server:
  engine: vllm
  model: Qwen/Qwen3-32B
  args: {max-model-len: 8192}
load:
  input_tokens: 1024
  output_tokens: 512
  rounds: 10
# The first value of each axis makes the baseline.
sweep:
  server.tensor_parallel: [1, 2, 4, 8]
  server.args.max-num-seqs: [256, 64, 128, 512]
  server.args.max-num-batched-tokens: [8192, 2048, 16384]
  server.args.kv-cache-dtype: [auto, fp8]
  server.args.gpu-memory-utilization: [0.9, 0.95]
  load.concurrency: [4, 8, 16, 32, 64, 128, 256, 512]
slo:
  ttft_ms: {p99: 2000}
  tpot_ms: {p50: 25}
tune:
  metric: output_tokens_per_s_per_gpu
  budget: {gpu_hours: 12}
cost: {gpu_hour: 3.5}
demand: {requests_per_s: 50}

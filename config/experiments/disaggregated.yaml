description: TensorRT-LLM with prefill and decode on separate GPUs
hardware: gb200
cluster: {gpus_per_node: 4}
slurm: {partition: batch, account: perf, time: "02:00:00", segment: true, extra_args: []}
server:
  engine: trtllm
  model: /models/DeepSeek-R1-FP4
  mode: e2e               # gen_only, gen_only_no_context
  numa_bind: true
  runtime:
    kind: pyxis
    image: /images/trtllm.sqsh
    mounts: ["/models:/models"]
    # install: {wheel: PATH}, or {repo: PATH, build: true, cuda_architectures: "100-real"}
  env: {TRTLLM_ENABLE_PDL: 1}
  router:
    env: {TRTLLM_SERVER_DISABLE_GC: 1}
  roles:
    prefill:
      replicas: 1
      tensor_parallel: 4
      config: {max_batch_size: 4, cuda_graph_config: null, cache_transceiver_config: {backend: NIXL}}
    decode:
      tensor_parallel: 8
      config: {max_batch_size: 256, enable_attention_dp: true, cache_transceiver_config: {backend: NIXL}}
load:
  input_tokens: {min: 820, max: 1024}
  output_tokens: 1024
  concurrency_per: decode # multiplied by the number of decode servers
  rounds: 8
observe:
  profilers: []           # [{kind: nsys, ranges: {prefill: 10-30, decode: 200-250}}]
accuracy:
  tasks: [gsm8k]
  runtime: {kind: venv, requirements: ../../envs/lm-eval.txt}
  model_args: {num_concurrent: 512, max_gen_toks: 256}
gate:
  accuracy: {min: 0.90}   # or max_drop
slo:
  ttft_ms: {p99: 2000}
  tpot_ms: {p50: 25}
cost: {gpu_hour: 4.0}
sweep:
  server.roles.decode.replicas: [1, 4]
  load.concurrency: [16, 256, 2048]
# In place of that axis: search: {over: load.concurrency, min: 16, max: 4096}

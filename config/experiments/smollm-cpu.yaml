description: A real model on the CPU, with and without continuous batching
hardware: "{hostname}"
server:
  engine: transformers
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  runtime: {kind: venv, requirements: ../../envs/transformers.txt}   # built on first use
  args: {device: cpu, dtype: float32}
load:
  input_tokens: 64
  output_tokens: 16
  rounds: 3
variants:
  sequential: {}
  batched:
    server.args: {continuous-batching: true, cb-num-blocks: 64, cb-max-batch-tokens: 256}
sweep:
  load.concurrency: [1, 4]

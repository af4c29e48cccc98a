description: How much a larger batch helps, on the simulated engine
server:
  engine: sim
load:
  input_tokens: 256
  output_tokens: 16
  rounds: 3
variants:
  batch-8: {server.args.max-num-seqs: 8}
  batch-32: {server.args.max-num-seqs: 32}
sweep:
  load.concurrency: [4, 16, 32]
repeats: 2

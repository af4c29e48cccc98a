# llama.cpp for the CPU. Create it with `micromamba create -p DIR -f envs/llamacpp.yaml`, and name
# it with `runtime: {kind: venv, path: DIR}`. For NVIDIA GPUs, write cuda* for cpu*.
channels: [conda-forge]
dependencies:
  - llama.cpp=9222=cpu*

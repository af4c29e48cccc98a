"""What vLLM logs when it can't start or serve, whether it or Dynamo was started."""

from infersweep.errors import Cause
from infersweep.launch.causes import OUT_OF_GPU_MEMORY, KnownError

KNOWN_ERRORS = (
    KnownError(
        Cause.MEMORY,
        r"No available memory for the cache blocks|KV cache is needed, which is larger",
        "Lower `max-model-len` in `server.args`, or raise `gpu-memory-utilization` (or "
        "`kv-cache-memory-bytes`, if it is set) or `server.tensor_parallel`",
    ),
    KnownError(
        Cause.MEMORY,
        r"is less than desired [CG]PU memory utilization",
        "Lower `gpu-memory-utilization` in `server.args`, or end what else holds that memory",
    ),
    KnownError(
        Cause.MEMORY,
        rf"Failed to load model - not enough GPU memory|{OUT_OF_GPU_MEMORY}",
        "Raise `server.tensor_parallel`, or lower `gpu-memory-utilization`, `max-num-seqs` or "
        "`max-num-batched-tokens` in `server.args`",
    ),
    KnownError(
        Cause.CONTEXT_TOO_LONG,
        r"is greater than the derived max_model_len",
        "Lower `max-model-len` in `server.args` to what the model allows",
    ),
    KnownError(
        Cause.CONTEXT_TOO_LONG,
        r"maximum context length is|longer than the maximum model length|than max_model_len",
        "Shorten `load.input_tokens` or `load.output_tokens`, or raise `max-model-len` in "
        "`server.args`",
    ),
    KnownError(
        Cause.PARALLEL_SIZE,
        r"must be divisible by tensor parallel size|AssertionError: \d+ is not divisible by \d+"
        r"|is not divisible by +(weight quantization block|min_thread_)",
        "Set `server.tensor_parallel` to a size that divides it, or use `server.pipeline_parallel`",
    ),
    KnownError(
        Cause.PARALLEL_SIZE,
        r"World size \(\d+\) is larger than the number of available GPUs",
        "Lower `server.tensor_parallel`, or set `cluster.gpus_per_node` so that it spans nodes",
    ),
)
CAVEATS = {
    "FlashInfer kernels are disabled": (
        "vLLM found no CUDA toolkit, so it runs without FlashInfer's kernels and may be slower "
        "than it can be. Set CUDA_HOME in `server.env` to a CUDA 13 toolkit, or run `vllm "
        "download-kernels` in its environment."
    )
}

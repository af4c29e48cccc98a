"""The one table of outside tools. Planning imports it, so it stays light."""

from infersweep.load.builtin.client import BuiltinClient
from infersweep.load.client import Client
from infersweep.tools.clients import (
    aiperf,
    guidellm,
    inferencex,
    offline,
    sglang,
    trtllm,
    vllm_bench,
)

# A result goes to the first that it matches: SGLang's and TensorRT-LLM's have most of vLLM's keys.
TOOLS = (
    guidellm.TOOL,
    sglang.TOOL,
    trtllm.TOOL,
    vllm_bench.TOOL,
    offline.TOOL,
    aiperf.TOOL,
    inferencex.TOOL,
)
# By their names in `load.client`.
CLIENTS: dict[str, type[Client]] = {
    "builtin": BuiltinClient,
    **{tool.key: tool.client for tool in TOOLS if tool.client},
}

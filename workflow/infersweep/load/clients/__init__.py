"""The clients, by their names in `load.client`. Planning imports this table, so it stays light."""

from infersweep.load.client import Client
from infersweep.load.clients.aiperf import AiperfClient
from infersweep.load.clients.builtin import BuiltinClient
from infersweep.load.clients.offline import OfflineClient
from infersweep.load.clients.sglang import SglangClient
from infersweep.load.clients.trtllm import TrtllmClient
from infersweep.load.clients.vllm_bench import VllmBenchClient

CLIENTS: dict[str, type[Client]] = {
    "builtin": BuiltinClient,
    "vllm-bench": VllmBenchClient,
    "sglang": SglangClient,
    "aiperf": AiperfClient,
    "trtllm": TrtllmClient,
    "offline": OfflineClient,
}

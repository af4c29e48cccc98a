"""Hugging Face's `transformers serve`."""

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags
from infersweep.config.server import Server
from infersweep.engines import checks
from infersweep.engines.flags import api_key, flag_texts, hides_gpus
from infersweep.engines.hub_models import hub_models
from infersweep.engines.layout import LOOPBACK, lone_deployment, lone_port, lone_process
from infersweep.errors import Cause, SettingError
from infersweep.launch.causes import OUT_OF_GPU_MEMORY, KnownError
from infersweep.launch.deployment import Deployment, Engine, LaunchContext, Needs
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.weights import HubModel

# It refuses `ignore_eos`. An end token that can't be generated has the same effect.
_DIALECT = Dialect(full_length_fields={"generation_config": '{"eos_token_id":-1}'})
_KNOWN_ERRORS = (
    KnownError(
        Cause.MEMORY,
        OUT_OF_GPU_MEMORY,
        "Raise `server.pipeline_parallel`, or lower `cb-num-blocks` in `server.args`",
    ),
    KnownError(
        Cause.CONTEXT_TOO_LONG,
        r"tokens, but the model takes at most",
        "Shorten `load.input_tokens` or `load.output_tokens`, or raise `max-model-len` in "
        "`server.args`",
    ),
)


class Transformers(Engine):
    keys = frozenset({"pipeline_parallel"})  # the GPUs that `device: auto` spreads the layers over
    managed_flags = checks.LISTENING_FLAGS | {"force-model": "use `server.model`"}
    known_errors = _KNOWN_ERRORS
    lacks_apis = ("messages", "embeddings", "rerank")
    program = "transformers"
    package = "transformers"

    def check(self, settings: PointSettings) -> None:
        server, key = settings.server, "server.pipeline_parallel"
        checks.require_model(server)
        checks.refuse_unserved_model(settings, [_name(server)])
        checks.refuse_second_node(server.pipeline_parallel, settings, key)
        if server.pipeline_parallel > 1 and not _spreads(server):
            raise SettingError(key, "only `device: auto` spreads a model over GPUs; remove this")

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        on_cpu = flag_texts(server, "device") == ["cpu"] or hides_gpus(server, server)
        return Needs() if on_cpu else Needs(1, server.gpus_each, server.gpus_each)

    def hub_models(self, server: Server) -> list[HubModel]:
        return hub_models(server)

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server, port = settings.server, lone_port(settings.server, where)
        argv = ["transformers", "serve", _name(server), "--host", LOOPBACK, "--port", str(port)]
        argv += as_flags(server.args)
        most_gpus = server.gpus_each if _spreads(server) else 0
        process = lone_process(server, argv, port, has_metrics=False, most_gpus=most_gpus)
        key = api_key(settings.load)
        endpoint = Endpoint(f"http://{LOOPBACK}:{port}", _name(server), _DIALECT, key)
        return lone_deployment(endpoint, process, port)


def _spreads(server: Server) -> bool:
    return flag_texts(server, "device") in ([], ["auto"]) and not hides_gpus(server, server)


def _name(server: Server) -> str:
    """The server knows a model by the very name or path that it was started with."""
    assert server.model
    return server.model.source

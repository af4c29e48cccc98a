"""Hugging Face's `transformers serve`."""

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags
from infersweep.config.server import Server
from infersweep.launch.deployment import Deployment, Engine, Needs, Setting
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.engines import checks
from infersweep.launch.engines.flags import api_key, flag_texts, hides_gpus
from infersweep.launch.engines.layout import LOOPBACK, lone_deployment, lone_port, lone_process

# It refuses `ignore_eos`. An end token that can't be generated has the same effect.
_DIALECT = Dialect(full_length_fields={"generation_config": '{"eos_token_id":-1}'})


class Transformers(Engine):
    managed_flags = checks.LISTENING_FLAGS | {"force-model": "use `server.model`"}
    program = "transformers"
    package = "transformers"

    def check(self, settings: PointSettings) -> None:
        checks.require_model(settings.server)
        checks.refuse_unserved_model(settings, [_name(settings.server)])

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        on_cpu = flag_texts(server, "device") == ["cpu"] or hides_gpus(server, server)
        return Needs() if on_cpu else Needs(1, 1, 1)

    def describe(self, settings: PointSettings, where: Setting) -> Deployment:
        server, port = settings.server, lone_port(settings.server, where)
        argv = ["transformers", "serve", _name(server), "--host", LOOPBACK, "--port", str(port)]
        process = lone_process(server, [*argv, *as_flags(server.args)], port, has_metrics=False)
        key = api_key(settings.load)
        endpoint = Endpoint(f"http://{LOOPBACK}:{port}", _name(server), _DIALECT, key)
        return lone_deployment(endpoint, process, port)


def _name(server: Server) -> str:
    """It serves a model under the very name or path that it was started with."""
    assert server.model
    return server.model.source

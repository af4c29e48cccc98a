"""A server that is already running."""

from urllib.parse import urlsplit

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.server import SIZES, Server
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, Engine, Needs, Setting
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.engines import checks
from infersweep.launch.engines.flags import api_key, states_its_size


class External(Engine):
    keys = frozenset({"url", *SIZES})  # the sizes say how many GPUs it has, for figures per GPU

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        for name in ("args", "env", "cpus", "runtime", "port", "restart"):
            if getattr(server, name) != Server.model_fields[name].default:
                raise SettingError(
                    f"server.{name}", "infersweep doesn't start an external server; remove this"
                )
        _check_url(server.url or "")
        checks.require_model(server, "the name that it serves")

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return Needs(gpus=server.replicas * server.gpus_each if states_its_size(server) else 0)

    def describe(self, settings: PointSettings, where: Setting) -> Deployment:
        server = settings.server
        assert server.url
        url = server.url.rstrip("/").removesuffix("/v1")
        model = str(server.model)
        endpoint = Endpoint(url, model, api_key=api_key(settings.load))
        return Deployment(endpoint, outside_metrics_urls={"server": f"{url}/metrics"})


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or parts.query or parts.fragment or any(map(str.isspace, url)):
        raise SettingError("server.url", "expected an address such as http://127.0.0.1:8000")
    if "@" in parts.netloc:
        raise SettingError(
            "server.url", "leave the user and password out; `load.api_key_env` names a key"
        )
    if parts.path.rstrip("/").endswith("/completions"):
        raise SettingError(
            "server.url", "end the address at or before /v1; `load.endpoint` picks the API"
        )

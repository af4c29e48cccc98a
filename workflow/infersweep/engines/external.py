"""A server that is already running."""

from urllib.parse import unquote, urlsplit

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.load import Load
from infersweep.config.server import SIZES, Server
from infersweep.engines import checks
from infersweep.engines.flags import api_key, states_its_size
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, Engine, LaunchContext, Needs
from infersweep.launch.endpoint import Endpoint
from infersweep.secrecy import redact

_API_ENDINGS = ("/completions", "/responses", "/v1/messages", "/v1/embeddings", "/v1/rerank")
_KEY_NAMES = ("key", "code", "sig", "auth", "subscription-key")


class External(Engine):
    # The sizes say how many GPUs it has, for figures per GPU.
    keys = frozenset({"url", "api_path", *SIZES})
    starts_server = False
    model_is_only_a_name = True
    uses_this_machine = False

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        for name in ("args", "env", "cpus", "runtime", "port", "restart"):
            if getattr(server, name) != Server.model_fields[name].default:
                raise SettingError(
                    f"server.{name}", "infersweep doesn't start an external server; remove this"
                )
        check_url(server.url or "")
        if "?" in (server.url or "") and settings.load.client != "builtin":
            raise SettingError("server.url", "only the built-in client can send a query")
        checks.require_model(server, "the name that it serves")

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return Needs(gpus=server.replicas * server.gpus_each if states_its_size(server) else 0)

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server = settings.server
        endpoint = endpoint_at(server, settings.load)
        return Deployment(endpoint, outside_metrics_urls={"server": f"{endpoint.url}/metrics"})


def endpoint_at(server: Server, load: Load) -> Endpoint:
    """The address may end with the API's path, or before it."""
    address, _, query = (server.url or "").partition("?")
    url = address.rstrip("/")
    if server.api_path and urlsplit(url).path.endswith(server.api_path):
        url = url.removesuffix(server.api_path)
    elif urlsplit(url).path.endswith("/v1"):
        url = url.removesuffix("/v1")
    model, key = str(server.model), api_key(load)
    return Endpoint(url, model, api_key=key, api_path=server.api_path, query=query)


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or parts.fragment or any(map(str.isspace, url)):
        raise SettingError("server.url", "expected an address such as http://127.0.0.1:8000")
    if "@" in parts.netloc:
        raise SettingError(
            "server.url", "leave the user and password out; `load.api_key_env` names a key"
        )
    if parts.path.rstrip("/").endswith(_API_ENDINGS):
        raise SettingError(
            "server.url",
            "end the address at or before /v1; `load.endpoint` picks the API, and "
            "`server.api_path` names a path other than /v1",
        )
    # The value is looked for as it is written, with its escapes.
    for name, _, value in (pair.partition("=") for pair in parts.query.split("&")):
        if unquote(name).lower() in _KEY_NAMES and value and value in redact(url):
            raise SettingError(
                "server.url",
                f"`{name}` in the query would be written down; send the key as a header, through "
                "`load.api_key_env` or `load.headers`",
            )

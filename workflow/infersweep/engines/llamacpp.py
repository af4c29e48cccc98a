"""llama.cpp's `llama-server`."""

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags
from infersweep.config.server import Server
from infersweep.engines import checks
from infersweep.engines.flags import api_key, flag_texts, hides_gpus, variable
from infersweep.engines.layout import LOOPBACK, lone_deployment, lone_port, lone_process
from infersweep.errors import Cause, SettingError
from infersweep.launch.causes import KnownError
from infersweep.launch.deployment import Deployment, Engine, LaunchContext, Needs
from infersweep.launch.endpoint import Dialect, Endpoint
from infersweep.launch.metric_names import Gauge, MetricNames

_DIALECT = Dialect(takes_token_ids=True)  # it takes `min_tokens`, and ignores it
_METRIC_NAMES = MetricNames(
    "llamacpp:",
    gauges={
        "queue_length": Gauge("llamacpp:requests_deferred"),
        "running": Gauge("llamacpp:requests_processing"),
    },
    counters={
        "prompt_tokens": "llamacpp:prompt_tokens_total",
        "output_tokens": "llamacpp:tokens_predicted_total",
    },
)
_KNOWN_ERRORS = (
    KnownError(
        Cause.MEMORY,
        r"cudaMalloc failed: out of memory|(failed|unable) to allocate .*buffer",
        "Lower `ctx-size` or `n-gpu-layers` in `server.args`, or take a smaller quantisation",
    ),
    KnownError(
        Cause.CONTEXT_TOO_LONG,
        r"exceeds the available context size",
        "Shorten `load.input_tokens`, or raise `ctx-size` in `server.args`, which its slots share",
    ),
    KnownError(
        Cause.UNKNOWN_FLAG,
        r"error: invalid argument: ",
        "Remove or correct that flag in `server.args`; this release of llama.cpp lacks it",
    ),
    KnownError(Cause.MISSING_MODEL, r"failed to open GGUF file", "Check `server.model`"),
)


class Llamacpp(Engine):
    managed_flags = {  # noqa: RUF012
        **checks.LISTENING_FLAGS,
        **dict.fromkeys(
            ("model", "m", "hf-repo", "hf", "hfr", "model-url", "mu", "docker-repo", "dr"),
            "use `server.model`",
        ),
        **dict.fromkeys(("metrics", "api-prefix"), "remove it"),
    }
    known_errors = _KNOWN_ERRORS
    program = "llama-server"
    version_argv = ("llama-server", "--version")
    metric_names = _METRIC_NAMES

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        checks.require_model(server, "a GGUF file, or a hub repository that has one")
        checks.refuse_unserved_model(settings, _names(server))
        if not settings.load.tokenizer and settings.load.client != "builtin":
            raise SettingError(
                "load.tokenizer",
                "a GGUF model has no tokenizer that a client can load; name the model that it "
                "was made from",
            )
        checks.refuse_second_node(_gpus(server), settings, "server.args")

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        return Needs(1, _gpus(server), _gpus(server))

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server, port = settings.server, lone_port(settings.server, where)
        assert server.model
        is_file = server.model.source != server.model or server.model.startswith("/")
        if server.model.lower().endswith(".gguf") or is_file:
            argv = ["llama-server", "--model", str(server.model.path)]
        else:
            argv = ["llama-server", "--hf-repo", str(server.model)]
        argv += ["--host", LOOPBACK, "--port", str(port), "--metrics"]
        if not flag_texts(server, "alias", "a"):
            argv += ["--alias", str(server.model)]
        most_gpus = 0 if flag_texts(server, "device", "dev", "main-gpu", "mg") else _gpus(server)
        process = lone_process(server, [*argv, *as_flags(server.args)], port, most_gpus=most_gpus)
        keys = [*flag_texts(server, "api-key"), variable(server, "LLAMA_API_KEY") or ""]
        key = api_key(settings.load, *(listed.partition(",")[0] for listed in keys))
        endpoint = Endpoint(f"http://{LOOPBACK}:{port}", _names(server)[0], _DIALECT, key)
        return lone_deployment(endpoint, process, port)

    def default_tokenizer(self, server: Server) -> str | None:
        return "server"


def _names(server: Server) -> list[str]:
    aliases = flag_texts(server, "alias", "a")
    return aliases[0].split(",") if aliases else [str(server.model)]


def _gpus(server: Server) -> int:
    """llama.cpp takes every GPU that it finds, so it gets some only if its flags ask for them."""
    layers = flag_texts(server, "n-gpu-layers", "gpu-layers", "ngl")
    devices = flag_texts(server, "device", "dev")
    if layers == ["0"] or devices == ["none"] or hides_gpus(server, server):
        return 0
    if listed := devices or flag_texts(server, "tensor-split", "ts"):
        return len(listed[0].replace("/", ",").split(","))
    return 1 if layers else 0

"""Any server with OpenAI's API, started by the user's own command."""

import re
from dataclasses import replace

from infersweep.config.cluster import Cluster
from infersweep.config.experiment import PointSettings
from infersweep.config.passthrough import as_flags, as_text
from infersweep.config.server import PARALLEL_SIZES, Server
from infersweep.engines import checks
from infersweep.engines.flags import api_key, flag_texts, hides_gpus, states_its_size
from infersweep.engines.layout import LOOPBACK, lone_port, lone_process
from infersweep.errors import SettingError
from infersweep.launch.deployment import Deployment, Engine, LaunchContext, Needs
from infersweep.launch.endpoint import Endpoint
from infersweep.launch.placement import place, pools_of

_PLACEHOLDER = re.compile(r"\{(host|port|model)\}")


class Command(Engine):
    # The parallel sizes reach no flag: they say how many GPUs the command takes.
    keys = frozenset({"command", "detaches", "api_path", *PARALLEL_SIZES})
    may_use_unstated_gpus = True
    model_is_only_a_name = True

    def check(self, settings: PointSettings) -> None:
        server = settings.server
        if not server.command or not as_text(server.command[0]):
            raise SettingError(
                "server.command", "give the program and its arguments: [serve, --port, '{port}']"
            )
        for index, part in enumerate(server.command):
            if isinstance(part, dict) and list(part.values()) == [None]:
                raise SettingError(
                    "server.command",
                    f"YAML reads argument {index + 1} as a mapping; quote it: "
                    f"'{{{next(iter(part))}}}'",
                )
        checks.require_model(server, "the name that it serves")
        texts = [*_argv(server), *filter(None, server.env.values())]
        if not server.port and not any("{port}" in text for text in texts):
            raise SettingError(
                "server.command",
                "its port is unknown; put `{port}` in the command, or give the one that it uses "
                "as `server.port`",
            )

    def needs(self, server: Server, cluster: Cluster) -> Needs:
        if hides_gpus(server, server):
            return Needs()
        needs = place(pools_of(server), cluster.gpus_per_node).needs
        return needs if states_its_size(server) else replace(needs, gpus=0)

    def describe(self, settings: PointSettings, where: LaunchContext) -> Deployment:
        server, port = settings.server, lone_port(settings.server, where)
        assert server.model
        values = {"host": LOOPBACK, "port": str(port), "model": server.model.source}

        def filled(text: str) -> str:
            return _PLACEHOLDER.sub(lambda found: values[found[1]], text)

        process = lone_process(server, map(filled, _argv(server)), port)
        env = {name: value and filled(value) for name, value in process.env.items()}
        process = replace(process, env=env, detaches=server.detaches)
        model = server.model.source
        key = api_key(settings.load, *flag_texts(server, "api-key"))
        endpoint = Endpoint(
            f"http://{LOOPBACK}:{port}", model, api_key=key, api_path=server.api_path
        )
        return Deployment(endpoint, (process,), ports=(port,))


def _argv(server: Server) -> list[str]:
    return [*map(as_text, server.command), *as_flags(server.args)]

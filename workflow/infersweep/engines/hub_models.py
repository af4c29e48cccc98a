"""Which hub models a server will load, and into which cache."""

from pathlib import Path

from infersweep.config.server import Server
from infersweep.engines.flags import flag_texts, flag_value, variable
from infersweep.launch.placement import pools_of
from infersweep.launch.weights import HubModel, is_hub_name

_DRAFT_FLAGS = ("spec-model", "speculative-model", "speculative-draft-model-path")
# With any of these on, the engine doesn't go to the hub.
_NO_HUB = ("HF_HUB_OFFLINE", "VLLM_USE_MODELSCOPE", "SGLANG_USE_MODELSCOPE")


def hub_models(server: Server, *, with_weights: bool = True) -> list[HubModel]:
    assert server.model
    workers = pools_of(server)[0].settings
    if any((variable(workers, name) or "").lower() in ("1", "true") for name in _NO_HUB):
        return []
    env = workers.env
    home = [f"{env['HF_HOME']}/hub"] if env.get("HF_HOME") else []
    own = [*flag_texts(workers, "download-dir"), *filter(None, [env.get("HF_HUB_CACHE")]), *home]
    if own and getattr(server.runtime, "image", None):
        return []  # that path is the container's
    cache, token = Path(own[0]) if own else None, env.get("HF_TOKEN")
    with_weights &= flag_texts(workers, "load-format") != ["dummy"]
    revision = next(iter(flag_texts(workers, "revision")), None)
    revisions = dict.fromkeys(flag_texts(workers, *_DRAFT_FLAGS), None) | {
        server.model.source: revision
    }
    speculation = flag_value(workers, "speculative-config")
    if isinstance(speculation, dict) and speculation.get("model") not in (None, "ngram"):
        revisions.setdefault(str(speculation["model"]), speculation.get("revision"))
    return [
        HubModel(name, revision, with_weights, cache, token)
        for name, revision in revisions.items()
        if is_hub_name(name) and not Path(name).exists()
    ]

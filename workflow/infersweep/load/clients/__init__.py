"""The clients, by their names in `load.client`. Planning imports this table, so it stays light."""

from infersweep.load.client import Client
from infersweep.load.clients.builtin import BuiltinClient

CLIENTS: dict[str, type[Client]] = {
    "builtin": BuiltinClient,
}

"""The APIs, by their names in `load.endpoint`. Planning and workers import this, so it is light."""

from infersweep.load.apis.api import Api
from infersweep.load.apis.chat import ChatApi
from infersweep.load.apis.completions import CompletionsApi
from infersweep.load.apis.embeddings import EmbeddingsApi
from infersweep.load.apis.messages import MessagesApi
from infersweep.load.apis.rerank import RerankApi
from infersweep.load.apis.responses import ResponsesApi

APIS: dict[str, Api] = {
    "completions": CompletionsApi(),
    "chat": ChatApi(),
    "responses": ResponsesApi(),
    "messages": MessagesApi(),
    "embeddings": EmbeddingsApi(),
    "rerank": RerankApi(),
}

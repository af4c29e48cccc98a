"""OpenAI's chat completions API."""

from collections.abc import Sequence

from infersweep.load.apis.api import Body
from infersweep.load.apis.completions import CompletionsApi
from infersweep.load.apis.history import answered_calls, what_was_said
from infersweep.load.apis.reply import Reply
from infersweep.load.conversation import Conversation


class ChatApi(CompletionsApi):
    path = "/chat/completions"
    prompt_keys = ("messages",)
    has_chat_template = True
    takes_token_ids = False
    takes_images = True

    def prompt_fields(self, conversation: Conversation) -> Body:
        turn = conversation.turns[0]
        system = [{"role": "system", "content": conversation.system}] if conversation.system else []
        return {"messages": [*system, _user_message(str(turn.prompt), turn.images)]}

    def add_turn(
        self, body: Body, reply: Reply, text: str, output_tokens: int, images: Sequence[str] = ()
    ) -> None:
        self.limit_output(body, output_tokens)
        messages = body["messages"]
        if not (answered := answered_calls(reply, text)):
            messages.append({"role": "assistant", "content": what_was_said(reply)})
            messages.append(_user_message(text, images))
            return
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call, _ in answered
        ]
        said = reply.answer.decode()
        messages.append({"role": "assistant", "content": said, "tool_calls": calls})
        for call, result in answered:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if images:  # a tool's answer can't hold one
            messages.append(_user_message("", images))


def _user_message(text: str, images: Sequence[str]) -> Body:
    if not images:
        return {"role": "user", "content": text}
    # The text comes first, so that a prefix which prompts share stays one.
    parts: list[Body] = [{"type": "text", "text": text}] if text else []
    parts += [{"type": "image_url", "image_url": {"url": url}} for url in images]
    return {"role": "user", "content": parts}

"""One reply in each of the three wire formats, as a whole body and as a stream of events."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

Json = dict[str, Any]
Answer = tuple[Json, list[Json]]


class Usage(NamedTuple):
    input: int = 0
    """Cached tokens included."""
    cached: int = 0
    output: int = 0
    """Reasoning included."""
    reasoning: int = 0


class Reply(NamedTuple):
    id: str
    model: str
    usage: Usage
    text: str = ""
    tool: str = ""
    arguments: Json | str = ""
    """Text for a custom tool, which takes code."""


def responses(reply: Reply) -> Answer:
    head = {"id": f"resp_{reply.id}", "object": "response", "created_at": 1, "model": reply.model}
    events: list[Json] = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    output: list[Json] = []

    def add(item: Json, blank: Json, *middle: Json) -> None:
        place, item = {"output_index": len(output)}, item | {"status": "completed"}
        events.append({"type": "response.output_item.added", **place, "item": item | blank | {"status": "in_progress"}})
        events.extend({**event, **place, "item_id": item["id"]} for event in middle)
        events.append({"type": "response.output_item.done", **place, "item": item})
        output.append(item)

    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "content": content}
        add(message, {"content": []}, {"type": "response.output_text.delta", "content_index": 0, "delta": reply.text})
    call = {"id": f"fc_{reply.id}", "call_id": f"call_{reply.id}", "name": reply.tool}
    if reply.tool and isinstance(reply.arguments, str):
        add(call | {"type": "custom_tool_call", "input": reply.arguments}, {"input": ""})
    elif reply.tool:
        arguments = json.dumps(reply.arguments)
        delta = {"type": "response.function_call_arguments.delta", "delta": arguments}
        add(call | {"type": "function_call", "arguments": arguments}, {"arguments": ""}, delta)
    usage = {
        "input_tokens": reply.usage.input,
        "input_tokens_details": {"cached_tokens": reply.usage.cached},
        "output_tokens": reply.usage.output,
        "output_tokens_details": {"reasoning_tokens": reply.usage.reasoning},
        "total_tokens": reply.usage.input + reply.usage.output,
    }
    body = head | {"status": "completed", "output": output, "usage": usage}
    events.append({"type": "response.completed", "response": body})
    return body, [event | {"sequence_number": number} for number, event in enumerate(events)]


def messages(reply: Reply) -> Answer:
    blocks: list[tuple[Json, Json, Json]] = []
    if reply.text:
        blocks.append(({"type": "text", "text": reply.text}, {"text": ""}, {"type": "text_delta", "text": reply.text}))
    if reply.tool:
        call = {"type": "tool_use", "id": f"toolu_{reply.id}", "name": reply.tool, "input": reply.arguments}
        blocks.append((call, {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}))
    usage = {
        "input_tokens": reply.usage.input - reply.usage.cached,
        "cache_read_input_tokens": reply.usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": reply.usage.output,
    }
    head = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": reply.model}
    stop = {"stop_reason": "tool_use" if reply.tool else "end_turn", "stop_sequence": None}
    opening = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": opening}]
    for index, (block, blank, delta) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return head | stop | {"content": [block for block, _, _ in blocks], "usage": usage}, events


def chat(reply: Reply) -> Answer:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.tool:
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        message["tool_calls"] = [{"index": 0, "id": f"call_{reply.id}", "type": "function", "function": function}]
    usage = {
        "prompt_tokens": reply.usage.input,
        "prompt_tokens_details": {"cached_tokens": reply.usage.cached},
        "completion_tokens": reply.usage.output,
        "completion_tokens_details": {"reasoning_tokens": reply.usage.reasoning},
        "total_tokens": reply.usage.input + reply.usage.output,
    }
    head = {"id": f"chatcmpl-{reply.id}", "created": 1, "model": reply.model, "object": "chat.completion.chunk"}
    end = {"index": 0, "finish_reason": "tool_calls" if reply.tool else "stop"}
    events = [
        head | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        head | {"choices": [end | {"delta": {}}], "usage": usage},
    ]
    return head | {"object": "chat.completion", "choices": [end | {"message": message}], "usage": usage}, events


PATHS: dict[str, Callable[[Reply], Answer]] = {
    "/v1/responses": responses,
    "/v1/messages": messages,
    "/v1/chat/completions": chat,
}

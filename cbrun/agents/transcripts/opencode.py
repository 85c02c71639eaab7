"""`opencode run --format json`. It has no event for the start or the end of a run."""

from collections.abc import Iterator
from typing import Any

from cbrun.agents.events import Event, classify
from cbrun.agents.transcripts.reader import Reader, tally, text_of


class Opencode(Reader):
    def read(self, record: Any) -> Iterator[Event]:
        match record:
            case {"type": "step_start"}:
                self.start_run()
            case {"type": "text" | "reasoning" as kind, "part": {"text": str(text)}}:
                yield Event(kind="message" if kind == "text" else "reasoning", text=text)
            case {
                "type": "tool_use",
                "part": {"tool": str(tool), "state": {"input": dict(arguments)} as state} as part,
            }:
                # A sub-agent's steps are not in the stream.
                self.incomplete |= tool == "task"
                call_id, output = text_of(part.get("callID")), text_of(state.get("output") or state.get("error"))
                yield Event(kind="tool_call", tool=tool, call_id=call_id, arguments=arguments)
                yield Event(kind="tool_result", call_id=call_id, text=output, failed=_failed(state))
            case {"type": "step_finish", "part": {"tokens": dict(tokens)} as part}:
                self.running = False
                cache = tokens.get("cache")
                counts = tally(
                    tokens | (cache if isinstance(cache, dict) else {}),
                    input_tokens="input read write",
                    cached_input_tokens="read",
                    cache_write_tokens="write",
                    output_tokens="output reasoning",
                    reasoning_tokens="reasoning",
                )
                if counts.total():
                    self.tokens.update(counts)
                    self.add_cost(part.get("cost"))
            case {"type": "error", "error": {"name": str(name), "data": dict(data)}}:
                message, status = text_of(data.get("message")) or name, data.get("statusCode")
                self.running, self.fault = False, None
                if name in ("APIError", "UnknownError"):
                    body = text_of(data.get("responseBody"))
                    self.fault = classify(status if isinstance(status, int) else None, message, body)
                yield Event(kind="error", text=message)


def _failed(state: dict[str, Any]) -> bool:
    match state:
        case {"metadata": {"exit": int(status)}}:
            return status != 0
    return state.get("status") == "error"

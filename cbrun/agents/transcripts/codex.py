"""`codex exec --json`."""

import re
from collections.abc import Iterator
from typing import Any

from cbrun.agents.events import Event, classify
from cbrun.agents.transcripts.reader import Reader, Tally, tally, text_of


class Codex(Reader):
    def __init__(self) -> None:
        super().__init__()
        self.thread = ""
        self.counted = Tally()
        """The running total of this thread, which goes on across resumes."""
        self.runs = 0
        self.open_calls: set[str] = set()

    def read(self, record: Any) -> Iterator[Event]:
        match record:
            case {"type": "thread.started", "thread_id": str(thread)}:
                self.start_run()
                self.runs += 1
                if thread != self.thread:
                    self.thread, self.counted = thread, Tally()
            case {"type": "item.started" | "item.completed" as stage, "item": {"id": str(), "type": str()} as item}:
                yield from self._item(item, done=stage == "item.completed")
            case {"type": "event_msg", "payload": {"type": "token_count", "info": {"total_token_usage": usage}}}:
                # The spec copies these from the session file, since a run that is killed or fails prints no usage.
                self._count(usage)
            case {"type": "turn.completed"}:
                self.running, self.fault = False, None
                self._count(record.get("usage"))
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                status = re.search(r"\bstatus:? (\d{3})\b", message)
                self.running, self.fault = False, classify(int(status[1]) if status else None, message)
                yield Event(kind="error", text=message)

    def _count(self, usage: Any) -> None:
        total = tally(
            usage,
            input_tokens="input_tokens",
            cached_input_tokens="cached_input_tokens",
            cache_write_tokens="cache_write_input_tokens",
            output_tokens="output_tokens",
            reasoning_tokens="reasoning_output_tokens",
        )
        for name, count in total.items():
            self.tokens[name] += max(0, count - self.counted[name])
        # The total falls back to zero when the context overflows.
        self.counted = total or self.counted

    def _item(self, item: dict[str, Any], *, done: bool) -> Iterator[Event]:
        kind = item["type"]
        if kind in ("agent_message", "reasoning"):
            if done:
                yield Event(kind="reasoning" if kind == "reasoning" else "message", text=text_of(item.get("text")))
        elif kind == "error":
            yield Event(kind="error", text=text_of(item.get("message")))
        else:
            # A sub-agent has a thread of its own, whose tokens are not in this one's total.
            self.incomplete |= kind == "collab_tool_call"
            # Item ids start again in each run.
            call_id = f"{self.runs}-{item['id']}"
            if call_id not in self.open_calls:
                results = ("id", "type", "status", "aggregated_output", "exit_code", "result", "error")
                arguments = {name: value for name, value in item.items() if name not in results}
                yield Event(kind="tool_call", tool=kind, call_id=call_id, arguments=arguments)
                self.open_calls.add(call_id)
            if done:
                self.open_calls.discard(call_id)
                output, failed = text_of(item.get("aggregated_output")), item.get("status") in ("failed", "declined")
                yield Event(kind="tool_result", call_id=call_id, text=output, failed=failed)

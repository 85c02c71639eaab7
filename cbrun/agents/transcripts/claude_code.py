"""`claude -p --output-format stream-json`."""

from collections.abc import Iterator
from typing import Any

from cbrun.agents.events import Event, classify
from cbrun.agents.transcripts.reader import Reader, Tally, tally, text_of
from cbrun.records import TokenUsage


class ClaudeCode(Reader):
    def __init__(self) -> None:
        super().__init__()
        self.session = ""
        self.models: dict[str, Any] = {}
        """The session's totals by model, from its last result. They include sub-agents and earlier runs."""
        self.since_result = Tally()
        """What the replies since then said as they began: all of the input, little of the output."""
        self.reply = ""
        self.api_failed = False

    def read(self, record: Any) -> Iterator[Event]:
        match record:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                self.start_run()
                if session != self.session:
                    self._close_session()
                self.session = session
            case {"type": "assistant", "message": {"model": "<synthetic>"}}:
                # The CLI's own words in the model's place. The result repeats them.
                self.api_failed = bool(record.get("error"))
            case {"type": "assistant", "message": {"content": list(blocks)} as message}:
                self.api_failed = False
                self._count_reply(message)
                yield from _reply_events(blocks)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    match block:
                        case {"type": "tool_result", "tool_use_id": str(call_id)}:
                            output, failed = text_of(block.get("content")), block.get("is_error") is True
                            yield Event(kind="tool_result", call_id=call_id, text=output, failed=failed)
            case {"type": "result"}:
                yield from self._result(record)

    def usage(self) -> TokenUsage:
        self._close_session()
        return super().usage()

    def _result(self, record: dict[str, Any]) -> Iterator[Event]:
        self.running, self.fault = False, None
        match record:
            case {"modelUsage": dict(models)} if models:
                self.models, self.since_result = models, Tally()
            case {"usage": usage}:
                self.tokens.update(_api_tally(usage))
                self.since_result = Tally()
        if record.get("is_error") is True:
            status, message = record.get("api_error_status"), text_of(record.get("result") or record.get("subtype"))
            if isinstance(status, int) or self.api_failed:
                self.fault = classify(status if isinstance(status, int) else None, message)
            yield Event(kind="error", text=message)

    def _count_reply(self, message: dict[str, Any]) -> None:
        # Each block of a reply is an event of its own, with the same usage.
        if message.get("id") != self.reply:
            self.reply = message.get("id", "")
            self.since_result.update(_api_tally(message.get("usage")))

    def _close_session(self) -> None:
        for usage in filter(lambda usage: isinstance(usage, dict), self.models.values()):
            counts = tally(
                usage,
                input_tokens="inputTokens cacheReadInputTokens cacheCreationInputTokens",
                cached_input_tokens="cacheReadInputTokens",
                cache_write_tokens="cacheCreationInputTokens",
                output_tokens="outputTokens",
            )
            self.tokens.update(counts)
            self.add_cost(None if usage.get("costBasis") == "unknown" else usage.get("costUSD"))
        if self.since_result:
            self.tokens.update(self.since_result)
            self.cost, self.incomplete = None, True
        self.models, self.since_result = {}, Tally()


def _api_tally(usage: Any) -> Tally:
    return tally(
        usage,
        input_tokens="input_tokens cache_read_input_tokens cache_creation_input_tokens",
        cached_input_tokens="cache_read_input_tokens",
        cache_write_tokens="cache_creation_input_tokens",
        output_tokens="output_tokens",
    )


def _reply_events(blocks: list[Any]) -> Iterator[Event]:
    for block in blocks:
        match block:
            case {"type": "text", "text": str(text)}:
                yield Event(kind="message", text=text)
            case {"type": "thinking", "thinking": str(text)} if text:
                yield Event(kind="reasoning", text=text)
            case {"type": "tool_use", "id": str(call_id), "name": str(tool), "input": dict(arguments)}:
                yield Event(kind="tool_call", tool=tool, call_id=call_id, arguments=arguments)

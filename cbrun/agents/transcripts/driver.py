"""The stream of cbrun's own drivers for OpenHands and mini-swe-agent. docs/agents.md describes it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from cbrun.agents.events import Event, classify
from cbrun.agents.transcripts.reader import Reader, tally

COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")


class Driver(Reader):
    def read(self, record: Any) -> Iterator[Event]:
        match record:
            case {"kind": "start"}:
                self.start_run()
            case {"kind": "usage"}:
                self.tokens.update(tally(record, **{name: name for name in COUNTS}))
                self.add_cost(record.get("cost_usd"))
            case {"kind": "end"}:
                self.running = False
                match record:
                    case {"error": str(message), "api_status": int(status)}:
                        self.fault = classify(status, message)
                if isinstance(record.get("error"), str):
                    yield Event(kind="error", text=record["error"])
            case {"kind": str()}:
                with suppress(msgspec.ValidationError):
                    yield msgspec.convert(record, Event)

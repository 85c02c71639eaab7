"""What the readers of all formats share."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from cbrun.agents.events import Event, Fault
from cbrun.records import TokenUsage

Tally = Counter[str]
"""Token counts under TokenUsage's names. A missing name is unknown."""


class Reader:
    """Turns a CLI's records into events, and keeps the totals and the closing fault as it goes."""

    def __init__(self) -> None:
        self.fault: Fault | None = None
        self.tokens = Tally()
        self.cost: float | None = 0.0
        """None once any part of it is unknown."""
        self.running = False
        self.incomplete = False

    def read(self, record: Any) -> Iterator[Event]:
        raise NotImplementedError

    def start_run(self) -> None:
        self.incomplete |= self.running
        self.running, self.fault = True, None

    def add_cost(self, cost: Any) -> None:
        """The CLIs say 0 for a model whose price they do not know."""
        known = isinstance(cost, int | float) and 0 < cost < 1e9
        self.cost = self.cost + cost if known and self.cost is not None else None

    def usage(self) -> TokenUsage:
        tokens = self.tokens
        if not tokens["input_tokens"] and not tokens["output_tokens"]:
            return TokenUsage()
        return TokenUsage(
            input_tokens=tokens.get("input_tokens"),
            cached_input_tokens=tokens.get("cached_input_tokens"),
            cache_write_tokens=tokens.get("cache_write_tokens"),
            output_tokens=tokens.get("output_tokens"),
            reasoning_tokens=tokens.get("reasoning_tokens"),
            cost_usd=round(self.cost, 9) if self.cost else None,
            cost_source="cli" if self.cost else None,
            partial=self.incomplete or self.running,
        )


def tally(usage: Any, **sources: str) -> Tally:
    """Each of our counts, as the sum of the CLI's fields that are named for it (separated by spaces)."""
    counts = Tally()
    for ours, theirs in sources.items():
        for name in theirs.split():
            value = usage.get(name) if isinstance(usage, dict) else None
            if type(value) is int and 0 <= value < 1 << 48:
                counts[ours] += value
    return counts


def text_of(content: Any) -> str:
    """The text of a string or of a list of content blocks."""
    match content:
        case str():
            return content
        case list():
            return "\n".join(
                part["text"] for part in content if isinstance(part, dict) and type(part.get("text")) is str
            )
    return ""

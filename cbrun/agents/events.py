"""The one form that every CLI's event stream is read into."""

from typing import Any, Literal

from msgspec import Struct

FaultKind = Literal["auth", "quota", "model", "rate_limit", "outage"]


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Literal["message", "reasoning", "tool_call", "tool_result", "error"]
    text: str = ""
    tool: str = ""
    call_id: str = ""
    arguments: dict[str, Any] = {}
    failed: bool = False


class Fault(Struct, frozen=True, kw_only=True):
    """A provider's fault, from a CLI's own closing event."""

    kind: FaultKind
    message: str

"""The one form that every CLI's event stream is read into."""

import re
from typing import Any, Literal

from msgspec import Struct

from cbrun.text import one_line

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


# Providers share statuses between causes (429 is also "no credit"; 400 is nearly anything), and Codex drops them.
_OWN_DOING = re.compile(
    r"context.?(length|window)|(prompt|input) is too long|request too large|content.?(policy|filter|management)"
    r"|usage polic|flagged|invalid_prompt|moderation",
    re.IGNORECASE,
)
_QUOTA = re.compile(
    r"insufficient.?(quota|balance|credit|funds)|quota exceeded\. check|exceeded your current quota|credit balance"
    r"|budget.{0,12}exceeded|exceeded.?budget|usage limit|spend(ing)? limit",
    re.IGNORECASE,
)
_WORDS: dict[FaultKind, str] = {
    "auth": r"(invalid|incorrect).{0,3}api.?key|api key not valid",
    "model": r"model_not_found|(invalid|unknown|unsupported) model|not a valid model|model.{0,200} does not exist"
    # A setting that the model does not take is no more the agent's doing than a wrong name is.
    r"|(effort|temperature|top_p).{0,80}(support|invalid)|(support|invalid).{0,200}(effort|temperature|top_p)",
}
_WITHOUT_STATUS: dict[FaultKind, str] = {
    "rate_limit": r"rate.?limit|too many requests",
    "outage": r"high demand|overloaded|at capacity|stream disconnected|connect|error sending request|timed out"
    r"|socket|server.?error",
}
_STATUSES: dict[int, FaultKind] = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "model",
    408: "outage",
    429: "rate_limit",
}


def classify(status: int | None, message: str, body: str = "") -> Fault | None:
    """Whose fault a failed model request is. None if the request itself was at fault, as one that is too long."""
    said = f"{message[:2000]} {body[:2000]}"
    if _OWN_DOING.search(said):
        return None
    words = _WORDS if status or "invalid_request" in said else _WORDS | _WITHOUT_STATUS
    # Google words a limit for each minute like an empty account, but says when to try again.
    if _QUOTA.search(said) and "retry in" not in said:
        kind: FaultKind | None = "quota"
    elif status and status >= 500:
        kind = "outage"
    else:
        kind = _STATUSES.get(status or 0) or next((k for k in words if re.search(words[k], said, re.IGNORECASE)), None)
    return Fault(kind=kind, message=one_line(message)) if kind else None

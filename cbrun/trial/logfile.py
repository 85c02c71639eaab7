"""How a spec's use of `{log_quoted}` is made to put each line in `agent.log` once."""

import re
from typing import NamedTuple

PATH = "/cbrun/logs/agent.log"
ECHOED = re.compile(r"(\btee\s+(?:-\S+\s+)*)\{log_quoted\}(?![ \t]*(?:1?>|&>|\|(?!\|)))")
REDIRECTED = re.compile(r">\s*\{log_quoted\}")


class Routing(NamedTuple):
    script: str
    follow: bool
    """The script writes lines to the log file that it does not print, so the file is copied to the output."""
    tees: bool


def route(script: str) -> Routing:
    """cbrun records what a script prints. `| tee LOG` prints what it logs, and other uses of the log do not."""
    echoed = bool(ECHOED.search(script))
    follow = "{log_quoted}" in script and (not echoed or bool(REDIRECTED.search(script)))
    return Routing(
        ECHOED.sub(r"\1/dev/null", script) if follow else script, follow, bool(re.search(r"\btee\b", script))
    )

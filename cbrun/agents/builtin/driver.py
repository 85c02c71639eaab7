"""What the drivers of the PyPI agents share. It runs in the solve container, on the toolkit's own Python."""

# Its libraries are in the toolkit only.
# pyright: reportMissingImports=false, reportMissingModuleSource=false

import argparse
import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

# The libraries print as they please, so only events keep the real standard output.
EVENTS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


class Task(NamedTuple):
    prompt: str
    resume: bool
    llm: dict[str, Any]
    """Under the names of an `--llm-config`."""


def emit(kind: str, **fields: Any) -> None:
    print(json.dumps({"kind": kind, **fields}), file=EVENTS, flush=True)


def say(kind: str, text: str | None) -> None:
    if text:
        emit(kind, text=text)


def allow_effort(llm: dict[str, Any]) -> None:
    """LiteLLM silently drops the reasoning effort of a model that it does not know to reason."""
    import litellm

    if not litellm.supports_reasoning(llm["model"]):
        provider = llm["model"].partition("/")[0]
        features = {"litellm_provider": provider, "supports_reasoning": True, "supports_adaptive_thinking": True}
        litellm.register_model({llm["model"]: features})


def run(solve: Callable[[Task], str | None]) -> NoReturn:
    """`solve` returns why the agent gave up, if it did."""
    task = _read_task()
    emit("start")
    try:
        error, status = solve(task), None
    except Exception as failure:
        traceback.print_exc()
        error, status = _explain(failure)
    emit("end", error=error, api_status=status)
    sys.stdout.flush()
    # Threads that the libraries leave behind would keep the process alive.
    os._exit(1 if error else 0)


def _read_task() -> Task:
    parser = argparse.ArgumentParser()
    parser.add_argument("--effort")
    parser.add_argument("--resume", action="store_true")
    args = parser.parse_args()
    # What is popped stays out of the agent's shells.
    take = os.environ.pop
    llm, provider = json.loads(take("CBRUN_LLM_SETTINGS")), take("CBRUN_PROVIDER")
    llm |= {"model": f"{provider}/{take('CBRUN_MODEL')}", "api_key": take(take("CBRUN_KEY_FROM"))}
    if url := take(take("CBRUN_URL_FROM"), "").rstrip("/"):
        llm["base_url"] = url.removesuffix("/v1") if provider == "anthropic" else url
    if headers := llm.get("extra_headers"):
        llm["extra_headers"] = {name: take(variable) for name, variable in headers.items()}
    if args.effort:
        llm["reasoning_effort"] = args.effort
    return Task(sys.stdin.buffer.read().decode(errors="replace"), args.resume, llm)


def _explain(failure: BaseException) -> tuple[str, int | None]:
    """The message, and the HTTP status if a model request is behind it."""
    cause: BaseException | None = failure
    while cause:
        if type(cause).__module__ == "litellm.exceptions":
            return str(cause), getattr(cause, "status_code", None)
        cause = cause.__cause__ or cause.__context__
    return f"{type(failure).__name__}: {failure}", None

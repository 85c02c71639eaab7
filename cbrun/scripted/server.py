"""The scripted model's server. Each request's own history says how far its script is, so trials can share one."""

import json
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from cbrun.scripted.protocols import PATHS, Json, Reply, Usage

MODEL = "openai/scripted-model"
SHELL_TOOLS = {"exec_command": "cmd", "bash": "command", "Bash": "command", "terminal": "command"}
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
"""mini-swe-agent asks for this command, and goes on until it has run."""
FAILURES: dict[int | str, tuple[int, str, str]] = {
    401: (401, "authentication_error", "Incorrect API key provided."),
    404: (404, "model_not_found", "The model does not exist."),
    429: (429, "rate_limit_error", "Rate limit reached."),
    500: (500, "api_error", "The server had an error."),
    503: (503, "overloaded_error", "Overloaded."),
    "quota": (429, "insufficient_quota", "You exceeded your current quota."),
    "context": (400, "context_length_exceeded", "prompt is too long: it exceeds the context window of this model."),
}


class Request(NamedTuple):
    path: str
    headers: dict[str, str]
    """With lower-case names."""
    body: Json
    key: str
    status: int
    usage: Usage

    @property
    def model(self) -> str:
        return self.body.get("model", "")

    @property
    def effort(self) -> str | None:
        nested = self.body.get("reasoning") or self.body.get("output_config") or {}
        return self.body.get("reasoning_effort") or nested.get("effort")

    @property
    def prompt(self) -> str:
        """All the text of the conversation so far."""
        return "\n".join(_strings(_history(self.body)))


class ScriptedModel:
    """Runs `commands` through the agent's shell tool, one a turn, and then says `closing`.

    `failures` (keys of FAILURES) and `silences` (seconds before the reply) go by a request's number, from 1.
    """

    def __init__(
        self,
        commands: Iterable[str] = (),
        closing: str = "Done.",
        *,
        key: str = "sk-scripted-0123456789abcdef",
        failures: Mapping[int, int | str] | None = None,
        silences: Mapping[int, float] | None = None,
    ) -> None:
        self.commands, self.closing, self.key = list(commands), closing, key
        self.failures, self.silences = failures or {}, silences or {}
        self.requests: list[Request] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"model": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def env(self) -> dict[str, str]:
        """The variables that send every built-in agent here."""
        values = {"API_KEY": self.key, "BASE_URL": self.url}
        return {f"{stem}_{name}": value for stem in ("OPENAI", "ANTHROPIC") for name, value in values.items()}

    @property
    def usage(self) -> Usage:
        """All that it has reported."""
        return Usage(*map(sum, zip(*(request.usage for request in self.requests), strict=True)))

    def answer(self, path: str, headers: dict[str, str], body: Json) -> tuple[int, Json, list[Json]]:
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        with self._lock:
            number = len(self.requests) + 1
            failure = self.failures.get(number) if key == self.key else 401
            status, code, message = FAILURES[failure] if failure else (200, "", "")
            usage = Usage() if failure else Usage(1000 + number, 200, 50 + number, 10)
            self.requests.append(Request(path, headers, body, key, status, usage))
        self._closed.wait(self.silences.get(number, 0))
        if failure:
            return status, {"type": "error", "error": {"type": code, "code": code, "message": message}}, []
        return status, *PATHS[path](self._next(body, Reply(f"{number:06}", body.get("model", ""), usage)))

    def _next(self, body: Json, reply: Reply) -> Reply:
        history = _history(body)
        blocks = [block for item in history if isinstance(item.get("content"), list) for block in item["content"]]
        results = ("tool", "tool_result", "function_call_output", "custom_tool_call_output")
        done = sum(item.get("type") in results or item.get("role") == "tool" for item in history + blocks)
        if done < len(self.commands):
            command = self.commands[done]
        else:
            reply = reply._replace(text=self.closing)
            if not any(SUBMIT in text for text in _strings(history)):
                return reply
            command = SUBMIT
        if any(item.get("type") == "additional_tools" for item in history):
            # Codex offers newer models only a tool that runs JavaScript.
            return reply._replace(
                tool="exec", arguments=f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
            )
        for tool in (tool.get("function", tool) for tool in body.get("tools") or ()):
            if field := SHELL_TOOLS.get(tool.get("name")):
                required = (tool.get("parameters") or tool.get("input_schema") or {}).get("required", ())
                fillers = {name: "LOW" if name == "security_risk" else "A scripted step" for name in required}
                return reply._replace(tool=tool["name"], arguments=fillers | {field: command})
        return reply._replace(text=self.closing)


class _Handler(BaseHTTPRequestHandler):
    model: ScriptedModel
    protocol_version = "HTTP/1.1"

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        data, path = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.path.partition("?")[0]
        if path not in PATHS:
            return self.send_error(404)
        try:
            body = dict(json.loads(data))
        except (ValueError, TypeError):
            return self.send_error(400)
        status, whole, events = self.model.answer(path, {k.lower(): v for k, v in self.headers.items()}, body)
        if not events or not body.get("stream"):
            return self._send(status, "application/json", json.dumps(whole))
        if "type" in events[0]:
            stream = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
        else:
            stream = [f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"]]
        return self._send(status, "text/event-stream", "".join(stream))

    def _send(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _history(body: Json) -> list[Json]:
    history = body.get("input") or body.get("messages") or []
    return history if isinstance(history, list) else [{"role": "user", "content": history}]


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for part in (value.values() if isinstance(value, dict) else value) for text in _strings(part)]
    return [value] if isinstance(value, str) else []

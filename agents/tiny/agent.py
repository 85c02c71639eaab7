"""A whole agent: a model with one shell tool, until it stops calling it."""

import json
import os
import subprocess
import sys
import urllib.request

PROVIDER_FAULT = 75
KEY = os.environ.pop("OPENAI_API_KEY")
URL = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1").rstrip("/") + "/chat/completions"
PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"type": "function", "function": {"name": "bash", "description": "Run a command.", "parameters": PARAMETERS}}]


def ask(messages: list) -> dict:
    body = json.dumps({"model": sys.argv[1], "messages": messages, "tools": TOOLS}).encode()
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    try:
        with urllib.request.urlopen(urllib.request.Request(URL, body, headers)) as response:
            return json.load(response)["choices"][0]["message"]
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(1 if getattr(error, "code", None) == 400 else PROVIDER_FAULT)


def shell(command: str) -> str:
    argv = ["timeout", os.environ["TINY_COMMAND_TIMEOUT_SEC"], "bash", "-c", command]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    return f"{(done.stdout + done.stderr)[-10_000:]}\n[exit status {done.returncode}]"


history = [{"role": "user", "content": sys.stdin.read()}]
while (reply := ask(history)).get("tool_calls"):
    history.append(reply)
    for call in reply["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        history.append({"role": "tool", "tool_call_id": call["id"], "content": shell(command)})
        print(f"$ {command}\n{history[-1]['content']}", flush=True)
print(reply["content"])

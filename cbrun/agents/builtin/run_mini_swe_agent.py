"""Runs mini-swe-agent with its own default configuration, without its cost limit."""

# Its libraries are in the toolkit only.
# pyright: reportMissingImports=false, reportMissingModuleSource=false

import json
from pathlib import Path
from typing import Any

import driver
import yaml
from minisweagent import package_dir
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models import get_model

TRAJECTORY = Path.home() / ".mini-swe-agent" / "trajectory.json"
LITELLM_NAMES = {"max_output_tokens": "max_tokens", "litellm_extra_body": "extra_body"}


class Agent(DefaultAgent):
    earlier: tuple[dict[str, Any], ...] = ()

    def step(self) -> list[dict[str, Any]]:
        # run() has just started a new history.
        if self.earlier:
            self.messages, self.earlier = list(self.earlier), ()
        return super().step()

    def add_messages(self, *messages: dict[str, Any]) -> list[dict[str, Any]]:
        for message in messages:
            report(message)
        return super().add_messages(*messages)

    def serialize(self, *extra: dict[str, Any]) -> dict[str, Any]:
        # The full form holds the key.
        return {"messages": self.messages}


def report(message: dict[str, Any]) -> None:
    extra = message.get("extra", {})
    if isinstance(extra.get("response"), dict) and (usage := extra["response"].get("usage")):
        driver.emit(
            "usage",
            input_tokens=usage.get("prompt_tokens"),
            cached_input_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
            cache_write_tokens=usage.get("cache_creation_input_tokens"),
            output_tokens=usage.get("completion_tokens"),
            reasoning_tokens=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
            cost_usd=extra.get("cost"),
        )
    if message["role"] == "assistant":
        driver.say("reasoning", message.get("reasoning_content"))
        driver.say("message", message.get("content"))
        for action in extra["actions"]:
            driver.emit(
                "tool_call", tool="bash", call_id=action["tool_call_id"], arguments={"command": action["command"]}
            )
    elif message["role"] == "tool":
        output, failed = extra["raw_output"][:100_000], extra["returncode"] != 0
        driver.emit("tool_result", call_id=message["tool_call_id"], text=output, failed=failed)
    elif extra.get("exit_status") == "Submitted":
        driver.say("message", extra["submission"])
    elif extra.get("interrupt_type") == "FormatError":
        driver.say("error", message["content"])


def history(prompt: str) -> tuple[dict[str, Any], ...]:
    messages = [message for message in json.loads(TRAJECTORY.read_text())["messages"] if message["role"] != "exit"]
    # The command that submits gets no result, and an API refuses a history with such a call.
    calls = messages[-1].get("tool_calls") or ()
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Submitted."} for call in calls]
    return *messages, *results, {"role": "user", "content": prompt}


def solve(task: driver.Task) -> str | None:
    config = yaml.safe_load((package_dir / "config/mini.yaml").read_text())
    arguments = config["model"]["model_kwargs"]
    arguments |= {LITELLM_NAMES.get(name, name): value for name, value in task.llm.items() if name != "model"}
    if "reasoning_effort" in arguments:
        driver.allow_effort(task.llm)
    model = get_model(task.llm["model"], config["model"] | {"cost_tracking": "ignore_errors"})
    settings = config["agent"] | {"cost_limit": 0, "output_path": TRAJECTORY}
    agent = Agent(model, LocalEnvironment(**config["environment"]), **settings)
    if task.resume and TRAJECTORY.exists():
        agent.earlier = history(task.prompt)
    status = agent.run(task.prompt)["exit_status"]
    return None if status == "Submitted" else status


driver.run(solve)

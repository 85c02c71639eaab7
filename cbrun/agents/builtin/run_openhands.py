"""Runs the default agent of the OpenHands SDK, without its browser and its limit on steps."""

# Its libraries are in the toolkit only.
# pyright: reportMissingImports=false, reportMissingModuleSource=false

import json
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import driver
from openhands.sdk import LLM, Conversation
from openhands.sdk.event import ActionEvent, AgentErrorEvent, MessageEvent, ObservationEvent
from openhands.tools.preset.default import get_default_agent

STATE = Path.home() / ".openhands"
LAST_ID = STATE / "last-conversation"


def text_of(blocks: Any) -> str:
    return "\n".join(getattr(block, "text", "") for block in blocks)


def report(event: Any) -> None:
    if isinstance(event, ActionEvent):
        driver.say("reasoning", event.reasoning_content)
        driver.say("message", text_of(event.thought))
        arguments = {}
        with suppress(ValueError, TypeError):
            arguments = dict(json.loads(event.tool_call.arguments))
        if event.tool_name == "finish":
            driver.say("message", arguments.get("message"))
        else:
            driver.emit("tool_call", tool=event.tool_name, call_id=event.tool_call_id, arguments=arguments)
    elif isinstance(event, ObservationEvent) and event.tool_name != "finish":
        result = event.observation
        failed = result.is_error or bool(getattr(result, "exit_code", 0))
        driver.emit("tool_result", call_id=event.tool_call_id, text=text_of(result.content), failed=failed)
    elif isinstance(event, AgentErrorEvent):
        driver.emit("tool_result", call_id=event.tool_call_id, text=event.error, failed=True)
    elif isinstance(event, MessageEvent) and event.source == "agent":
        driver.say("reasoning", event.llm_message.reasoning_content)
        driver.say("message", text_of(event.llm_message.content))


def totals(conversation: Any) -> dict[str, float]:
    """Of the whole conversation, with its earlier runs and the summaries of its history."""
    metrics = conversation.conversation_stats.get_combined_metrics()
    usage = metrics.accumulated_token_usage
    return {
        "input_tokens": usage.prompt_tokens,
        "cached_input_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "output_tokens": usage.completion_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "cost_usd": metrics.accumulated_cost,
    }


def solve(task: driver.Task) -> str | None:
    reported: dict[str, float] = {}

    def report_usage() -> None:
        now = totals(conversation)
        if now != reported:
            driver.emit("usage", **{name: now[name] - reported[name] for name in now})
            reported.update(now)

    def on_event(event: Any) -> None:
        report(event)
        if reported:
            report_usage()

    if not (task.resume and LAST_ID.exists()):
        STATE.mkdir(parents=True, exist_ok=True)
        LAST_ID.write_text(str(uuid.uuid4()))
    # cbrun itself waits out a longer outage, off the agent's clock.
    settings = {"num_retries": 3, "retry_min_wait": 2, "retry_multiplier": 2} | task.llm
    if "reasoning_effort" in settings:
        driver.allow_effort(task.llm)
        settings["capability_overrides"] = {"supports_reasoning_effort": True}
    conversation = Conversation(
        get_default_agent(LLM(usage_id="agent", **settings), cli_mode=True),
        workspace=Path.cwd(),
        persistence_dir=STATE / "conversations",
        conversation_id=uuid.UUID(LAST_ID.read_text()),
        callbacks=[on_event],
        max_iteration_per_run=sys.maxsize,
        visualizer=None,
    )
    reported.update(totals(conversation))
    try:
        conversation.send_message(task.prompt)
        conversation.run()
    finally:
        report_usage()
    status = conversation.state.execution_status.value
    return None if status == "finished" else f"The conversation ended as {status}."


driver.run(solve)

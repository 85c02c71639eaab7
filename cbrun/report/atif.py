"""Trials as trajectories in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from cbrun import files
from cbrun.agents.events import Event
from cbrun.agents.transcripts import READERS, read_events
from cbrun.errors import InputError
from cbrun.records import TrialRecord
from cbrun.report.excerpts import ends_of
from cbrun.report.paths import inside, refuse_to_overwrite
from cbrun.runfolder import Run

TEXT_END_BYTES = 2 << 20
MAX_CALLS_IN_A_STEP = 200


def export_atif(run: Run, out: Path) -> None:
    """Write `out/<the trial's folder>/trajectory.json` for each trial whose agent ran."""
    refuse_to_overwrite(out)
    finished = [trial for trial in run.trials if trial.dir and trial.finished_at]
    ran = [trial for trial in finished if (inside(run.folder, trial.dir) / "agent.log").is_file()]
    if not ran:
        raise InputError(f"{run.folder} has no finished trial with an agent.log, so there is no trajectory to export.")
    for trial in ran:
        with files.replacing(inside(out, trial.dir) / "trajectory.json") as scratch, scratch.open("wb") as file:
            # Step by step, so that a long log is never in memory.
            file.write(msgspec.json.encode(_root(run, trial))[:-1] + b',"steps":[')
            for number, step in enumerate(_steps(run.folder / trial.dir, trial), 1):
                file.write(b"," * (number > 1) + b"\n" + msgspec.json.encode({"step_id": number, **step}))
            file.write(b"\n]}\n")


def _root(run: Run, trial: TrialRecord) -> dict[str, Any]:
    usage = trial.token_usage
    facts = ("case_id", "case_hash", "label", "config_hash", "attempt", "outcome", "reward", "terminal_status")
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": f"{run.plan.run_id}/{trial.dir}",
        "agent": {"name": trial.backend, "version": trial.cli_version or "unknown", "model_name": trial.model},
        "final_metrics": {
            "total_prompt_tokens": usage.input_tokens,
            "total_completion_tokens": usage.output_tokens,
            "total_cached_tokens": usage.cached_input_tokens,
            "total_cost_usd": usage.cost_usd,
            "extra": {"cache_write_tokens": usage.cache_write_tokens, "lower_bound": usage.partial},
        },
        "extra": {name: getattr(trial, name) for name in facts},
    }


def _steps(folder: Path, trial: TrialRecord) -> Iterator[dict[str, Any]]:
    """A case's steps share one log, which does not say where each began. So all their instructions come first."""
    for place in [step.dir for step in trial.steps] or ["."]:
        if (instruction := inside(folder, place) / "instruction.md").is_file():
            yield {"source": "user", "message": _text(instruction)}
    log, format, silent = folder / "agent.log", trial.transcript, True
    for step in turns(read_events(format, log) if format and format in READERS else ()):
        silent = False
        yield step
    if silent:
        yield {"source": "agent", "message": _text(log), "extra": {"plain_log": True}}


def _text(path: Path) -> str:
    head, tail = ends_of(path, TEXT_END_BYTES)
    return (head + f"\n[The middle of {path.name} is left out.]\n".encode() * bool(tail) + tail).decode(
        errors="replace"
    )


def turns(events: Iterable[Event]) -> Iterator[dict[str, Any]]:
    """A step is one turn: reasoning, a message, tool calls, and their results, which ATIF wants in the calls' step."""
    step: dict[str, Any] = {}
    waiting: list[str] = []
    for number, event in enumerate(events):
        if step and not _continues(step, event, bool(waiting)):
            yield step
            step, waiting = {}, []
        step = step or {"source": "system" if event.kind == "error" else "agent", "message": ""}
        if event.kind == "reasoning":
            step["reasoning_content"] = f"{step.get('reasoning_content', '')}\n\n{event.text}".lstrip("\n")
        elif event.kind == "tool_call":
            waiting.append(event.call_id or f"call-{number}")
            call = {"tool_call_id": waiting[-1], "function_name": event.tool, "arguments": event.arguments}
            step.setdefault("tool_calls", []).append(call)
        elif event.kind == "tool_result":
            call_id = event.call_id or next(iter(waiting), "")
            result: dict[str, Any] = {"content": event.text, "extra": {"failed": event.failed}}
            if call_id in waiting:
                waiting.remove(call_id)
                result["source_call_id"] = call_id
            else:
                result["extra"]["call_id"] = call_id
            step.setdefault("observation", {"results": []})["results"].append(result)
        else:
            step["message"] = event.text
    if step:
        yield step


def _continues(step: dict[str, Any], event: Event, waiting: bool) -> bool:
    calls = step.get("tool_calls", ())
    if event.kind == "tool_result":
        return waiting
    if step["source"] == "system" or event.kind == "error" or ("observation" in step and not waiting):
        return False
    return len(calls) < MAX_CALLS_IN_A_STEP if event.kind == "tool_call" else not (step["message"] or calls)

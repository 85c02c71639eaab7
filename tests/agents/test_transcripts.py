"""The readers on small streams. test_real_clis.py checks them against the CLIs themselves."""

import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbrun.agents.events import classify
from cbrun.agents.transcripts import MAX_LINE_BYTES, closing_fault, last_message, read_events, read_usage
from cbrun.records import TokenUsage

REFUSAL = "unexpected status 401 Unauthorized"


def codex(text, session="a", runs=1):
    command = {"id": "item_0", "type": "command_execution", "command": "ls"}
    return [
        {"type": "thread.started", "thread_id": session},
        {"type": "item.started", "item": command},
        {"type": "item.completed", "item": command | {"aggregated_output": text, "status": "completed"}},
        {"type": "item.completed", "item": {"id": "item_1", "type": "agent_message", "text": text}},
        {"type": "turn.completed", "usage": {"input_tokens": 100 * runs, "output_tokens": 10 * runs}},
    ]


def claude(text, session="a", runs=1):
    call = {"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "ls"}}
    reply = {"id": f"{session}{runs}", "usage": {"input_tokens": 100, "output_tokens": 1}}
    total = {"inputTokens": 70 * runs, "cacheReadInputTokens": 30 * runs, "outputTokens": 10 * runs, "costUSD": runs}
    return [
        {"type": "system", "subtype": "init", "session_id": session},
        {"type": "assistant", "message": reply | {"content": [call]}},
        {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "c", "content": text}]}},
        {"type": "assistant", "message": reply | {"content": [{"type": "text", "text": text}]}},
        {"type": "result", "is_error": False, "result": text, "modelUsage": {"m": total}},
    ]


def opencode(text, **_):
    state = {"status": "completed", "input": {"command": "ls"}, "output": text}
    tokens = {"input": 70, "output": 6, "reasoning": 4, "cache": {"read": 30, "write": 0}}
    return [
        {"type": "step_start"},
        {"type": "tool_use", "part": {"tool": "bash", "callID": "c", "state": state}},
        {"type": "text", "part": {"text": text}},
        {"type": "step_finish", "part": {"cost": 0, "tokens": tokens}},
    ]


def driver(text, **_):
    return [
        {"kind": "start"},
        {"kind": "tool_call", "tool": "bash", "call_id": "c", "arguments": {"command": "ls"}},
        {"kind": "tool_result", "call_id": "c", "text": text},
        {"kind": "message", "text": text},
        {"kind": "usage", "input_tokens": 100, "output_tokens": 10, "cached_input_tokens": None},
        {"kind": "end", "error": None},
    ]


RUNS = {"codex": codex, "claude-code": claude, "opencode": opencode, "openhands": driver}
REFUSED = {
    "codex": {"type": "turn.failed", "error": {"message": REFUSAL}},
    "claude-code": {"type": "result", "is_error": True, "api_error_status": 401, "result": REFUSAL},
    "opencode": {"type": "error", "error": {"name": "APIError", "data": {"message": REFUSAL, "statusCode": 401}}},
    "openhands": {"kind": "end", "error": REFUSAL, "api_status": 401},
}
every_format = pytest.mark.parametrize("format", RUNS)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "agent.log"

    def write(*lines):
        path.write_bytes(b"".join((x if isinstance(x, bytes) else json.dumps(x).encode()) + b"\n" for x in lines))
        return path

    return write


@every_format
def test_every_format_becomes_the_same_events(format, write):
    log = write(b"a warning \xff", *RUNS[format]("hello \ud83d"), b'{"type": "cut')
    call, result, message = read_events(format, log)
    assert (call.kind, call.arguments) == ("tool_call", {"command": "ls"})
    assert (result.kind, result.call_id, result.text) == ("tool_result", call.call_id, "hello ?")
    assert message.text == last_message(format, log) == "hello ?"


@every_format
def test_usage_counts_each_token_once_across_resumed_and_new_sessions(format, write):
    run = RUNS[format]
    usage = read_usage(format, write(*run("x"), *run("x", runs=2), *run("x", session="b")))
    assert (usage.input_tokens, usage.output_tokens, usage.partial) == (300, 30, False)
    assert usage.cost_usd == (3 if format == "claude-code" else None)


@every_format
def test_usage_that_was_cut_short_is_partial_or_unknown_but_never_zero(format, write):
    run = RUNS[format]
    usage = read_usage(format, write(*run("x"), *run("x", runs=2)[:2]))
    assert usage.partial and usage.input_tokens == (200 if format == "claude-code" else 100)
    assert read_usage(format, write(run("x")[0])) == TokenUsage()


@every_format
def test_only_the_closing_event_of_this_run_is_a_fault(format, write):
    run, refused = RUNS[format], REFUSED[format]
    log = write(*run("x")[:-1], refused, b"standard error")
    assert closing_fault(format, log, 0).kind == "auth"
    assert closing_fault(format, log, log.stat().st_size) is None
    assert closing_fault(format, write(refused, *run("x")), 0) is None
    assert closing_fault(format, write(*run(f"\n{json.dumps(refused)}\n")[:-1]), 0) is None


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (429, "Slow down", "rate_limit"),
        (429, "You exceeded your current quota, please check your plan", "quota"),
        (429, "You exceeded your current quota. Please retry in 12s.", "rate_limit"),
        (400, "Your credit balance is too low", "quota"),
        (400, "API key not valid", "auth"),
        (400, "Unsupported value: 'reasoning.effort' does not support 'max'", "model"),
        (529, "Overloaded", "outage"),
        (None, "stream disconnected before completion", "outage"),
        (400, "prompt is too long: 250000 tokens", None),
        (429, "Request too large for this model", None),
        (403, "Your input was flagged", None),
        (400, "Invalid image at connect.png", None),
    ],
)
def test_a_failed_request_is_blamed_on_its_cause(status, message, kind):
    fault = classify(status, message)
    assert (fault and fault.kind) == kind


def test_a_huge_line_is_skipped_in_bounded_memory(write):
    log = write(b"{" + b"x" * 12 * MAX_LINE_BYTES, *codex("after"))
    tracemalloc.start()
    said = last_message("codex", log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert said == "after" and peak < 6 * MAX_LINE_BYTES


def damaged(value):
    junk = st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.just([1]) | st.just({"a": []})
    if isinstance(value, dict):
        whole = st.fixed_dictionaries({key: damaged(part) for key, part in value.items()})
    else:
        whole = st.tuples(*map(damaged, value)) if isinstance(value, list) else st.just(value)
    return st.integers(0, 9).flatmap(lambda roll: junk if roll == 9 else whole)


@every_format
@given(data=st.data())
def test_events_of_any_shape_give_valid_records(format, write, data):
    log = write(*(data.draw(damaged(record)) for record in [*RUNS[format]("x"), REFUSED[format]]))
    for found in [*read_events(format, log), read_usage(format, log)]:
        assert msgspec.json.decode(msgspec.json.encode(found), type=type(found)) == found

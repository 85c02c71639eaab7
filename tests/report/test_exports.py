import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import make_case
from synthetic import archive, codex_log, final_report, trial, write_run

from cbrun.agents.events import Event
from cbrun.errors import InputError
from cbrun.records import Finding, HostVisit, StepRecord, TestResult
from cbrun.report.atif import export_atif, turns
from cbrun.report.page import write_page
from cbrun.report.public import export_public
from cbrun.report.summary import aggregate
from cbrun.runfolder import read_run

MARKER = "zq7hidden"
FORMATS = ("table", "md", "csv", "json", "html")


def everything_in(folder):
    return "".join(f"{path}{path.read_text(errors='replace')}" for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def marked(cbrun):
    """A run with the marker wherever a test's name or text could be."""
    texts = dict.fromkeys(("reason", "judge_error", "error", "denylist_violation"), MARKER)
    texts |= dict.fromkeys(("denylist_warnings", "masked_files"), (MARKER,))
    texts |= {
        "findings": (Finding(kind="reads_tests", message=MARKER, file=MARKER),),
        "steps": (StepRecord(name=MARKER, reward=0, reason=MARKER, terminal_status="completed", dir=MARKER),),
        "hosts": (HostVisit(host=MARKER, port=1, count=1, refused=MARKER),),
        "tags": {MARKER: MARKER},
        "logs": {MARKER: MARKER},
    }
    records = [
        trial("c1", result="E", cost=1.0, **texts),
        trial("c1", result="0", cost=2.0, tries=2, tests_passed=1, test_count=2, **texts),
        trial("c2", needs_review=True, **texts),
        trial("c3", result="N"),
        trial("c1", "other", cost=1.0),
    ]
    contents = {
        **dict.fromkeys(("agent.log", "judge.log", "scripts/judge.sh", f"{MARKER}.txt"), MARKER),
        "final_report.json": final_report([TestResult(id=MARKER, status="failed", message=MARKER)]),
        "workspace.tar.gz": archive({MARKER: b""}),
    }
    hidden = {"x": {MARKER: MARKER}}
    return write_run(cbrun.out, records, lambda record: contents, sources=hidden, configs=hidden, request=hidden)


@pytest.mark.parametrize("format", FORMATS)
def test_public_report_has_no_hidden_text(cbrun, marked, format):
    assert MARKER in cbrun("report", cbrun.out, "--format", format).stdout
    public = cbrun("report", cbrun.out, "--format", format, "--public").stdout
    assert MARKER not in public
    assert "1 of 2 hidden tests passed" in " ".join(public.split())


def test_public_page_has_no_hidden_text(marked, tmp_path):
    write_page([marked], tmp_path / "page.html", public=True)
    assert MARKER not in (tmp_path / "page.html").read_text()


def test_public_export_has_no_hidden_text_and_the_same_figures_with_no_docker(cbrun, marked):
    export_public(marked, cbrun.folder / "shared")
    assert MARKER not in everything_in(cbrun.folder / "shared")
    shared = read_run(cbrun.folder / "shared")
    assert aggregate(shared.trials, shared.earlier_tries) == aggregate(marked.trials, marked.earlier_tries)
    assert "≥$3.00" in cbrun("report", "shared", env={"PATH": ""}).stdout
    assert "c1" in cbrun("compare", "shared", env={"PATH": ""}).stdout


@pytest.mark.slow
def test_marker_in_a_real_hidden_test_reaches_no_public_output(cbrun):
    hidden = f"def test_{MARKER}():\n    assert '{MARKER}' == ''\n"
    make_case(cbrun.cases, tests={f"tests/F01_{MARKER}.py": hidden}, reference={})
    cbrun.agent("echo 'x = 1' > /app/calc.py")
    assert MARKER in (cbrun.out / "report.html").read_text()
    cbrun("export", "public", cbrun.out, "--out", "shared")
    reports = [cbrun("report", cbrun.out, "--public", "--format", format).stdout for format in FORMATS]
    assert MARKER not in everything_in(cbrun.folder / "shared") + "".join(reports)


@pytest.mark.parametrize("export", [export_public, export_atif])
def test_exports_overwrite_nothing_and_stay_inside_their_folder(marked, tmp_path, export):
    with pytest.raises(InputError, match="overwrites nothing"):
        export(marked, marked.folder)
    escaping = replace(marked, trials=[replace(marked.trials[0], dir="../elsewhere")])
    with pytest.raises(InputError, match="outside the run"):
        export(escaping, tmp_path / "new")
    assert not (tmp_path / "elsewhere").exists()


def test_atif_pairs_each_call_with_its_result_and_falls_back_to_the_plain_log(tmp_path):
    records = [trial("c1", transcript="codex", cost=0.5), trial("c2"), trial("c3", result="N")]
    logs = {"c1": codex_log(2) + '{"type": "item.sta', "c2": b"plain \xff"}
    run = write_run(tmp_path / "r", records, lambda r: {"agent.log": logs[r.case_id], "instruction.md": "Build it."})
    export_atif(run, tmp_path / "atif")
    stream, plain = (json.loads(path.read_text()) for path in sorted((tmp_path / "atif").rglob("trajectory.json")))
    assert [(step["step_id"], step["source"], step["message"]) for step in stream["steps"]] == [
        (1, "user", "Build it."),
        (2, "agent", ""),
        (3, "agent", ""),
        (4, "agent", "Done."),
    ]
    ((call,), (result,)) = stream["steps"][2]["tool_calls"], stream["steps"][2]["observation"]["results"]
    assert (result["source_call_id"], result["content"]) == (call["tool_call_id"], "3 passed\n")
    assert (stream["final_metrics"]["total_cost_usd"], plain["final_metrics"]["total_cost_usd"]) == (0.5, None)
    assert plain["steps"][1]["message"] == "plain \ufffd"


KINDS = st.sampled_from(["message", "reasoning", "tool_call", "tool_result", "error"])


@given(st.lists(st.tuples(KINDS, st.sampled_from(["", "a", "b"]))))
def test_any_order_of_events_gives_lawful_atif_steps_and_loses_nothing(shapes):
    events = [Event(kind=kind, call_id=id, text=f"<{n}>", tool=f"<{n}>") for n, (kind, id) in enumerate(shapes)]
    steps = list(turns(events))
    for step in steps:
        ids = {call["tool_call_id"] for call in step.get("tool_calls", ())}
        assert {result.get("source_call_id") for result in step.get("observation", {}).get("results", ())} <= {
            *ids,
            None,
        }
        assert step["source"] == "agent" or not {"tool_calls", "reasoning_content"} & step.keys()
    assert all(event.text in msgspec.json.encode(steps).decode() for event in events)

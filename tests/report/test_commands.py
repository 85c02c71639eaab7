"""`cbrun report` and `cbrun compare`, as a user runs them."""

import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from synthetic import grid, trial, write_run

from cbrun.report.formats import as_csv, as_json
from cbrun.report.tables import Table, as_markdown
from cbrun.text import CONTROL, printable

HOSTILE = "=cmd|' /C calc'!A0 <b>x</b> [a](b) \x1b[2J\x9b\u202e"


@pytest.mark.parametrize("format", ["table", "md", "csv", "json", "html"])
def test_no_format_lets_a_control_code_through(cbrun, format):
    write_run(
        cbrun.out,
        [trial(HOSTILE, HOSTILE, "0", reason=HOSTILE, model=HOSTILE, cli_version=HOSTILE), trial("ok", HOSTILE, "E")],
    )
    text = cbrun("report", cbrun.out, "--format", format).stdout
    assert "/C calc" in text
    assert not CONTROL.search(text)


@given(st.text("=+-@\t\r\n \",'a1"))
def test_no_csv_cell_starts_a_formula_and_none_loses_text(text):
    (row,) = csv.DictReader(io.StringIO(as_csv([{"text": text, "number": -1}])))
    assert not row["text"].lstrip().startswith(tuple("=+-@"))
    assert row["text"] in (printable(text), f"'{printable(text)}")
    assert row["number"] == "-1"


@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>|&~#!-+=. a1", "1.", "---", "&lt;", "<b>", "\n"]), min_size=1).map("".join)
)
def test_markdown_renders_outside_text_as_typed(text):
    text = f"{text} end"
    tokens = MarkdownIt("js-default", {"html": True}).parse(as_markdown([Table([["h"], [text]]), [text]]))
    shown = [token.children for token in tokens if token.type == "inline"][1:]
    assert [[(part.type, part.content) for part in parts] for parts in shown] == [
        [("text", " ".join(text.split()))]
    ] * 2


@given(st.text())
def test_json_keeps_every_character(text):
    assert json.loads(as_json([text])) == [text]


def test_report_covers_a_run_that_is_still_going(cbrun):
    run = write_run(cbrun.out, grid(a="11 10 0N"))
    (cbrun.out / run.trials[4].dir / "trial.json").unlink()
    text = " ".join(cbrun("report", cbrun.out).stdout.split())
    for expected in (
        "75% (3/4)",
        "not_run 2",
        "pass@2 100% (2 cases)",
        "pass^2 50% (2 cases)",
        "has started and not finished",
    ):
        assert expected in text


def test_output_files_ending_picks_the_format_and_csv_has_both_kinds_of_row(cbrun):
    write_run(cbrun.out, grid(a="1 0 E"))
    assert cbrun("report", cbrun.out, "-o", "new/all.CSV").stdout == ""
    rows = csv.DictReader(io.StringIO((cbrun.folder / "new/all.CSV").read_text()))
    assert [(row["reward"], row["cost_usd"]) for row in rows] == [("1.0", ""), ("0.0", ""), ("", "")]
    (agent,) = csv.DictReader(io.StringIO(cbrun("report", cbrun.out, "--format", "csv", "--rows", "agents").stdout))
    assert (agent["pass_rate.rate"], agent["pass_rate_errors_as_zero.trials"]) == ("0.5", "3")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["report", "nowhere"], "not a run folder"),
        (["report", "out", "-o", "out/run.json"], "own records"),
        (["report", "out", "-o", "out"], "cannot be written"),
        (["report", "out", "--rows", "agents"], "--format csv"),
        (["compare", "out"], "out has: alpha, beta, gamma"),
        (["compare", "out", "alpha", "bta"], 'Did you mean "beta"'),
        (["compare", "out:alpha", "out:alpha"], "the same trials"),
        (["compare", "out", "alpha", "gamma"], "no case that both have a verdict for"),
        (["compare", "alpha", "beta"], "cbrun compare RUN_DIR LABEL LABEL"),
    ],
)
def test_bad_input_is_explained(cbrun, args, message):
    write_run(cbrun.out, grid(alpha="1", beta="0", gamma="E"))
    assert message in cbrun(*args, status=2).stderr


def test_a_lead_of_one_case_is_not_called_a_difference(cbrun):
    write_run(cbrun.out, grid(a="1 1 0 0 0", b="1 0 1 1 0"))
    text = " ".join(cbrun("compare", cbrun.out).stdout.split())
    assert "cannot tell their pass rates apart" in text
    assert re.search(r"pass rate \+20.0 -\d+\.\d to \+\d+\.\d 5", text)
    assert text.endswith("case3 0 1 B case4 0 1 B case2 1 0 A")


def test_pairing_finds_a_gap_that_the_two_intervals_hide(cbrun):
    write_run(cbrun.folder / "before", grid(a="1 " * 20 + "0 " * 30, other="1"))
    write_run(cbrun.folder / "after", grid(a="1 " * 30 + "0 " * 20))
    (found,) = json.loads(cbrun("compare", "before", "after", "--format", "json").stdout)["comparisons"]
    assert found["a_rate"]["high"] > found["b_rate"]["low"]
    assert (found["distinguishable"], found["difference"]["mean"], len(found["flipped"])) == (True, 0.2, 10)
    assert found["verdict"].startswith("after:a passes more than before:a")


def test_agents_that_cannot_be_paired_are_named_and_the_rest_compared(cbrun):
    write_run(cbrun.folder / "x", grid(a="1", broken="1", lonely="1"))
    write_run(cbrun.folder / "y", grid(a="0", broken="E"))
    done = cbrun("compare", "x", "y")
    assert "y:a" in done.stdout
    assert "Only one side has lonely" in done.stderr
    assert "x:broken and y:broken have no case" in done.stderr


def test_comparison_says_what_it_left_out(cbrun):
    write_run(cbrun.folder / "x", grid(a="1 1 1 1"))
    changed = [trial("case1", "b", "0", network="open"), trial("case2", "b", case_hash="v2"), trial("case3", "b", "E")]
    write_run(cbrun.folder / "y:z", changed)
    (found,) = json.loads(cbrun("compare", "x:a", "y:z:b", "--format", "json").stdout)["comparisons"]
    assert (found["difference"]["cases"], found["difference_errors_as_zero"]["cases"]) == (1, 2)
    for expected in ("only A has (case4)", "differ between A and B (case2)", "no verdict for (case3)", "in network"):
        assert any(expected in note for note in found["notes"])


def test_comparison_warns_when_errors_decide_it_and_shows_fractional_rewards(cbrun):
    partly = [trial("case99", "a", "0", reward=0.25), trial("case99", "b", "0", reward=0.75)]
    write_run(cbrun.folder / "benchmark/output/cbrun", grid(a="1 " * 20, b="1 " * 2 + "E " * 18) + partly)
    text = " ".join(cbrun("compare", "a", "b").stdout.split())
    for expected in ("With errors as 0 the answer changes", "mean reward +16.7", "case99 0.25 0.75 B"):
        assert expected in text

"""What is counted, and what is kept apart."""

import json
import shutil

import msgspec
import pytest
from msgspec.structs import replace
from support import ROOT
from synthetic import grid, trial, write_run

from cbrun.records import FinalReport, TokenUsage, TrialRecord
from cbrun.report.formats import report
from cbrun.report.summary import Standing, aggregate
from cbrun.report.tables import dollars, percent, short_form
from cbrun.runfolder import read_run


def only_agent(trials, earlier=()):
    (agent,) = aggregate(trials, earlier)["agents"]
    return agent


def combined(*runs):
    return json.loads(report(runs, "json"))["aggregate"]


def passes(found):
    return {row["label"]: (row["pass_rate"]["passed"], row["pass_rate"]["trials"]) for row in found["agents"]}


def test_every_planned_trial_is_accounted_for_and_errors_are_rated_both_ways():
    found = aggregate(grid(a="1 1 0 E N"), [])
    assert [found[key] for key in ("total", "passed", "failed", "infra_error", "not_run")] == [5, 2, 1, 1, 1]
    assert (found["reward_mean"], found["reward_mean_valid"]) == (pytest.approx(2 / 5), pytest.approx(2 / 3))
    assert found["terminal_status"] == {"completed": 3, "timeout": 0, "error": 1}
    (agent,) = found["agents"]
    assert (agent["pass_rate"]["trials"], agent["pass_rate"]["rate"]) == (3, pytest.approx(2 / 3))
    assert (agent["pass_rate_errors_as_zero"]["trials"], agent["pass_rate_errors_as_zero"]["rate"]) == (4, 0.5)


def test_run_without_a_verdict_has_no_rate_rather_than_zero():
    assert only_agent(grid(a="E N"))["pass_rate"]["rate"] is None
    assert aggregate([], [])["reward_mean"] is None


def test_repeating_the_same_outcomes_adds_no_certainty_and_no_weight():
    once, often = (only_agent(grid(a=cases))["pass_rate"] for cases in ("1 0 0", "1111111111 00 0"))
    assert [often[key] for key in ("rate", "low", "high")] == [once[key] for key in ("rate", "low", "high")]


def test_pass_at_k_stops_at_the_case_with_fewest_verdicts():
    agent = only_agent(grid(a="1100 10EN"))
    assert agent["pass_at_k"] == {"1": 0.5, "2": pytest.approx((5 / 6 + 1) / 2)}
    assert agent["pass_all_k"] == {"1": 0.5, "2": pytest.approx(1 / 12)}


def test_passes_to_review_fractions_and_withheld_answers_are_counted_apart():
    agent = only_agent(
        [
            trial("c1", needs_review=True),
            trial("c2", result="0", reward=0.5, tests_passed=1, test_count=4),
            trial("c3", result="0", reward=None),
            trial("c4", reward=None, outcome="not_run", judge_seconds=0.1),
        ]
    )
    assert (agent["passed"], agent["passed_needs_review"], agent["failed"], agent["unscored"]) == (1, 1, 1, 2)
    assert (agent["pass_rate"]["rate"], agent["pass_rate_review_as_zero"]["rate"], agent["reward_mean"]) == (
        0.5,
        0,
        0.75,
    )
    assert (agent["test_share"], agent["test_share_trials"]) == (0.25, 1)


def test_cost_includes_earlier_tries_and_is_shared_among_solved_cases():
    trials = [trial("c1", cost=1.0, tries=2), trial("c1", cost=2.0, attempt=2), trial("c2", result="0", cost=4.0)]
    agent = only_agent(trials, [trial("c1", result="E", cost=8.0)])
    assert (agent["token_usage"]["cost_usd"], agent["token_usage"]["cost_lower_bound"]) == (15, False)
    assert (agent["retried_tries"], agent["cost_per_solved_case_usd"], agent["cost_per_trial_usd"]) == (1, 15, 5)


def test_a_solve_that_was_judged_twice_is_paid_for_once():
    earlier = [trial(result="E", cost=2.0, solve_seconds=9.1), trial(result="E", cost=2.0, solve_seconds=9.2, tries=2)]
    usage = aggregate([trial(cost=2.0, solve_seconds=9.2, tries=3)], earlier)["token_usage"]
    assert (usage["cost_usd"], usage["cost_lower_bound"]) == (4, False)


@pytest.mark.parametrize(
    ("other", "lower_bound"),
    [
        (trial("c2"), True),
        (trial("c2", token_usage=TokenUsage(cost_usd=0.0, partial=True)), True),
        (trial("c2", cost=0.0, tries=2), True),
        (trial("c2", result="N", dir="c2/mine/attempt-1"), True),
        (trial("c2", result="N"), False),
        (trial("c2", result="E", terminal_status=None, fault="build"), False),
        (trial("c2", "oracle"), False),
    ],
    ids=["unknown", "cut short", "a try left no record", "running", "not started", "never solved", "no model"],
)
def test_total_is_a_lower_bound_when_some_spending_is_unknown(other, lower_bound):
    usage = aggregate([trial(cost=1.0), other], [])["token_usage"]
    assert (usage["cost_usd"], usage["cost_lower_bound"]) == (1, lower_bound)


def test_unknown_and_tiny_figures_never_show_as_zero():
    assert aggregate([trial()], [])["token_usage"]["cost_usd"] is None
    assert [dollars(None), dollars(0.004, True), dollars(0.00001)] == ["-", "≥$0.0040", "$0.00001"]
    assert [percent(share) for share in (0, 0.0001, 0.004, 0.9999, 1)] == ["0%", "<0.1%", "0.4%", ">99.9%", "100%"]


def test_runs_of_one_configuration_pool_but_namesakes_do_not(tmp_path):
    first, second = (write_run(tmp_path / name, grid(a="1 0")) for name in "xy")
    other = write_run(tmp_path / "z", [trial("case1", "a", config_hash="0123456789")])
    found = combined(first, second, other)
    assert passes(found) == {"a@a-hash": (2, 4), "a@012345": (1, 1)}
    assert any("differ in configuration" in note for note in found["notes"])


def test_only_an_agents_newest_version_of_a_case_is_rated(tmp_path):
    new = trial(result="0", case_hash="v2", started_at="2026-02-01T00:00:00Z")
    run = write_run(tmp_path / "r", [new, trial(), trial(attempt=2)])
    assert passes(combined(run)) == {"mine": (0, 1)}
    text = " ".join(short_form(run).split())
    assert "case1@v1 2/2 case1@v2 0" in text
    assert "Left out: 2 trials" in text


def test_a_copy_of_a_run_is_counted_once(tmp_path):
    run = write_run(tmp_path / "r", grid(a="1 0 N"))
    found = combined(run, run, read_run(shutil.copytree(run.folder, tmp_path / "copy")))
    assert (found["total"], passes(found)) == (3, {"a": (1, 2)})
    assert "more than once" in found["notes"][0]


def test_a_rescored_run_stands_beside_its_original_and_is_paid_for_once(tmp_path):
    original = write_run(tmp_path / "r", [trial(result="0", cost=3.0), trial("live")])
    rescored = write_run(tmp_path / "again", [trial(cost=3.0, rescored_from="r"), trial("live")])
    found = combined(original, rescored)
    assert passes(found) == {"mine": (1, 2), "mine (rescored)": (2, 2)}
    assert found["token_usage"]["cost_usd"] == combined(rescored)["token_usage"]["cost_usd"] == 3


@pytest.mark.parametrize(
    ("change", "note"),
    [({"network": "open"}, "network modes"), ({"agent_timeout_sec": 5}, "time limits"), ({"starter": True}, "starter")],
)
def test_unlike_conditions_are_never_pooled_silently(change, note):
    trials = [trial(), replace(trial(attempt=2), **change)]
    assert any(note in line for line in aggregate(trials, [])["notes"])


def test_short_form_marks_each_kind_of_trouble_and_explains_it(tmp_path):
    records = [
        trial("c1", result="0", judge_timed_out=True, reason="The tests ran out of time.", starter=True),
        trial("c2", needs_review=True, cost=1.5),
        trial("c3", result="E"),
        trial("c4", result="N"),
        trial("c5", result="0", reward=0.9999),
    ]
    text = " ".join(short_form(write_run(tmp_path / "r", records)).split())
    assert "c1* 0 T c2 1 R c3 E c4 N c5 0.9999 T = " in text
    for expected in (
        "--test-timeout-sec",
        "starter case",
        "c1, mine: The tests ran out of time.",
        "33% (1/3)",
        "≥$1.50",
    ):
        assert expected in text
    assert "1 infra_error (with errors as 0: 25% (1/4)), 1 not_run, 1 judge timeout, 1 of the passes to review" in text


def test_short_form_fits_80_columns_with_long_labels_and_can_be_narrowed(tmp_path):
    labels = [f"{name}-anthropic-claude-sonnet-4-5" for name in ("codex", "opencode", "claude-code")]
    run = write_run(tmp_path / "r", grid(**dict.fromkeys(labels, "110 0E1 111")))
    assert max(map(len, short_form(run).splitlines())) <= 80
    assert "case2" not in short_form(run, run.trials[:3])


def test_the_manual_explains_every_key():
    def keys(info):
        for field in getattr(info, "fields", ()):
            yield field.name
            yield from keys(getattr(field.type, "item_type", field.type))

    names = {name for kind in (TrialRecord, FinalReport, Standing) for name in keys(msgspec.inspect.type_info(kind))}
    manual = (ROOT / "docs/results.md").read_text()
    assert {name for name in names | set(aggregate([], [])) if f"`{name}`" not in manual} == set()

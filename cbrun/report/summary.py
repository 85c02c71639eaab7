"""Each agent's figures, and the `aggregate` of summary.json. docs/results.md explains each key."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import fsum
from pathlib import Path
from typing import Any

from msgspec import Struct, to_builtins

from cbrun.records import TrialRecord
from cbrun.report import stats
from cbrun.report.results import Entry, Results, gather, grouped
from cbrun.runfolder import Plan, Run

TOTALS = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens", "cost_usd")


class Rate(Struct, frozen=True, kw_only=True):
    """Each case weighs the same, so `rate` is `passed / trials` only if all have equally many trials."""

    passed: int
    trials: int
    cases: int
    rate: float | None = None
    low: float | None = None
    high: float | None = None


class Spend(Struct, frozen=True, kw_only=True):
    """Totals over every try. None is unknown."""

    input_tokens: int | None
    cached_input_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    tokens_lower_bound: bool
    cost_lower_bound: bool


class Standing(Struct, frozen=True, kw_only=True):
    """One row of the leaderboard."""

    label: str
    config_hash: str
    backend: str
    model: str | None
    cli_version: str | None
    planned: int
    passed: int
    failed: int
    infra_error: int
    not_run: int
    unscored: int
    retried_tries: int
    judge_timeouts: int
    passed_needs_review: int
    pass_rate: Rate
    pass_rate_errors_as_zero: Rate
    pass_rate_review_as_zero: Rate
    reward_mean: float | None
    test_share: float | None
    test_share_trials: int
    pass_at_k: dict[int, float]
    pass_all_k: dict[int, float]
    solved_cases: int
    token_usage: Spend
    cost_per_trial_usd: float | None
    cost_per_solved_case_usd: float | None
    solve_seconds_mean: float | None


def aggregate(trials: Sequence[TrialRecord], earlier_tries: Sequence[TrialRecord]) -> dict[str, Any]:
    run = Run(folder=Path(), plan=Plan(run_id=""), trials=list(trials), earlier_tries=list(earlier_tries))
    return overview(gather([run]))


def overview(results: Results) -> dict[str, Any]:
    entries = results.entries
    statuses = Counter(entry.status for entry in entries)
    endings = Counter(entry.trial.terminal_status for entry in entries)
    rewards = [entry.trial.reward or 0 for entry in entries if entry.scored]
    # Beside its original, a rescored trial would be paid for twice.
    solves = {entry.trial.config_hash for entry in entries if not entry.rescored}
    paid = [entry for entry in entries if not (entry.rescored and entry.trial.config_hash in solves)]
    return {
        "total": len(entries),
        **{status: statuses[status] for status in ("passed", "failed", "infra_error", "not_run", "unscored")},
        "reward_mean": fsum(rewards) / len(entries) if rewards else None,
        "reward_mean_valid": stats.mean(rewards) if rewards else None,
        "terminal_status": {ending: endings[ending] for ending in ("completed", "timeout", "error")},
        "judge_errors": sum(bool(entry.trial.judge_error) for entry in entries),
        "judge_timeouts": sum(entry.trial.judge_timed_out for entry in entries),
        "invalid_runs": statuses["infra_error"],
        "emulated_trials": sum(entry.trial.emulated for entry in entries),
        "needs_review_trials": sum(entry.trial.needs_review for entry in entries),
        "retried_tries": sum(entry.trial.tries - 1 for entry in entries),
        "token_usage": to_builtins(spend(paid)),
        "agents": to_builtins(leaderboard(results), str_keys=True),
        "notes": results.notes,
    }


def leaderboard(results: Results) -> list[Standing]:
    """The best rate first."""
    rows = [standing(agent, entries) for agent, entries in results.counted.items()]
    return sorted(rows, key=lambda row: (row.pass_rate.rate is None, -(row.pass_rate.rate or 0), row.label))


def standing(label: str, entries: Sequence[Entry]) -> Standing:
    statuses = Counter(entry.status for entry in entries)
    scored = [entry for entry in entries if entry.scored]
    tested = [entry for entry in scored if entry.trial.test_count is not None]
    errors = [entry for entry in entries if entry.status == "infra_error"]
    doubted = sum(is_pass(entry) and entry.trial.needs_review for entry in scored)
    tallies = [(sum(map(is_pass, own)), len(own)) for own in grouped(scored, lambda entry: entry.case).values()]
    fewest = min((attempts for _, attempts in tallies), default=0)
    ks = sorted({k for k in (1, 2, 3, 4, 5, 8, 10, 20, 50, 100, fewest) if 0 < k <= fewest})
    solved, usage, plain = sum(passed > 0 for passed, _ in tallies), spend(entries), rate(scored, is_pass)
    finished = len(entries) - statuses["not_run"]
    seconds = [entry.trial.solve_seconds for entry in scored if entry.trial.solve_seconds is not None]
    sample = (scored or entries)[0].trial
    return Standing(
        label=label,
        config_hash=sample.config_hash,
        backend=sample.backend,
        model=sample.model,
        cli_version=sample.cli_version,
        planned=len(entries),
        passed=statuses["passed"],
        failed=statuses["failed"],
        infra_error=statuses["infra_error"],
        not_run=statuses["not_run"],
        unscored=statuses["unscored"],
        retried_tries=sum(entry.trial.tries - 1 for entry in entries),
        judge_timeouts=sum(entry.trial.judge_timed_out for entry in entries),
        passed_needs_review=doubted,
        pass_rate=plain,
        pass_rate_errors_as_zero=rate(scored + errors, is_pass) if errors else plain,
        pass_rate_review_as_zero=rate(scored, lambda e: is_pass(e) and not e.trial.needs_review) if doubted else plain,
        reward_mean=case_mean(scored, lambda entry: entry.trial.reward or 0),
        test_share=case_mean(tested, lambda entry: (entry.trial.tests_passed or 0) / (entry.trial.test_count or 1)),
        test_share_trials=len(tested),
        pass_at_k={k: stats.mean([stats.pass_at(k, *tally) for tally in tallies]) for k in ks},
        pass_all_k={k: stats.mean([stats.pass_all(k, *tally) for tally in tallies]) for k in ks},
        solved_cases=solved,
        token_usage=usage,
        cost_per_trial_usd=usage.cost_usd / finished if finished and usage.cost_usd is not None else None,
        cost_per_solved_case_usd=usage.cost_usd / solved if solved and usage.cost_usd is not None else None,
        solve_seconds_mean=stats.mean(seconds) if seconds else None,
    )


def is_pass(entry: Entry) -> bool:
    return entry.status == "passed"


def case_means(entries: Sequence[Entry], value: Callable[[Entry], float]) -> dict[str, float]:
    by_case = grouped(entries, lambda entry: entry.case)
    return {case: stats.mean([value(entry) for entry in own]) for case, own in by_case.items()}


def case_mean(entries: Sequence[Entry], value: Callable[[Entry], float]) -> float | None:
    return stats.mean(list(case_means(entries, value).values())) if entries else None


def rate(entries: Sequence[Entry], passes: Callable[[Entry], bool]) -> Rate:
    if not entries:
        return Rate(passed=0, trials=0, cases=0)
    shares = list(case_means(entries, passes).values())
    low, high = stats.interval(shares)
    passed = sum(map(passes, entries))
    return Rate(passed=passed, trials=len(entries), cases=len(shares), rate=stats.mean(shares), low=low, high=high)


def spend(entries: Sequence[Entry]) -> Spend:
    usages = [one.token_usage for entry in entries for one in _solves(entry) if _could_spend(one)]
    # A try that was killed left no record, but it was paid for.
    gaps = any(entry.trial.tries - 1 > len(entry.earlier_tries) for entry in entries)
    gaps = gaps or any(usage.partial for usage in usages)
    totals: dict[str, Any] = {}
    for name in TOTALS:
        known = [value for usage in usages if (value := getattr(usage, name)) is not None]
        totals[name] = round(sum(known), 9) if known else None
    return Spend(
        **totals,
        tokens_lower_bound=gaps or any(None in (usage.input_tokens, usage.output_tokens) for usage in usages),
        cost_lower_bound=gaps or any(usage.cost_usd is None for usage in usages),
    )


def _solves(entry: Entry) -> list[TrialRecord]:
    """A try that only judged again carries the time and the usage of the solve that it took over."""
    solves = [entry.trial]
    for one in reversed(entry.earlier_tries):
        later = solves[-1]
        if not one.solve_seconds or (one.solve_seconds, one.token_usage) != (later.solve_seconds, later.token_usage):
            solves.append(one)
    return solves


def _could_spend(trial: TrialRecord) -> bool:
    if trial.token_usage.cost_usd is not None or trial.token_usage.input_tokens is not None:
        return True
    solved = trial.has_verdict or trial.terminal_status is not None or "solve" in trial.phase_seconds
    running = bool(trial.dir) and trial.outcome == "not_run" and trial.finished_at is None
    return (solved or running) and trial.backend not in ("oracle", "nop")

"""The matrix and the leaderboard as rows of text, laid out for a terminal or as Markdown."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from math import isclose

from msgspec import Struct
from msgspec.structs import replace
from tabulate import tabulate

from cbrun.records import TrialRecord
from cbrun.report import stats
from cbrun.report.results import Entry, Results, gather, grouped
from cbrun.report.summary import Rate, Standing, is_pass, leaderboard
from cbrun.runfolder import Run
from cbrun.text import count, one_line, printable

WIDTH = 80
SHORT_FORM_CASES = 100
SHORT_FORM_REASONS = 12

MARKS: dict[str, tuple[Callable[[Entry], bool], str]] = {
    "T": (lambda entry: entry.trial.judge_timed_out, "the judge timed out; --test-timeout-sec gives it longer"),
    "R": (lambda entry: entry.trial.needs_review, "needs_review: read the trial's findings before you trust it"),
    "E": (lambda entry: entry.status == "infra_error", "infra_error: no verdict; --resume tries it again"),
    "N": (lambda entry: entry.status == "not_run", "not_run: no verdict yet"),
    "U": (lambda entry: entry.status == "unscored", "unscored: the benchmark withholds its answers"),
}
MARKUP = r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|^[-+](?=[- ])|:(?=//)|(?<=www)\."
STARTER = "starter case: it ships with cbrun, and is not the published case of that id"


class Table(Struct, frozen=True):
    rows: list[list[str]]
    """The first holds the headings."""


Block = Table | list[str] | str
"""A table, some lines or a heading."""


def short_form(run: Run, trials: Sequence[TrialRecord] | None = None) -> str:
    """What the end of a run prints. `trials` narrows it to some of the run's."""
    results = gather([run if trials is None else replace(run, trials=list(trials))])
    board = leaderboard(results)
    matrix, key = _matrix(results, board, WIDTH), legend(results)
    if (more := len(matrix.rows) - 1 - SHORT_FORM_CASES) > 0:
        matrix = Table(matrix.rows[:-more])
        key.insert(0, f"… and {count(more, 'more case')}. 'cbrun report' shows them all.")
    reasons = _reasons(results)
    return as_text(
        [
            matrix,
            key,
            reasons if len(reasons) <= SHORT_FORM_REASONS else [],
            _leaders(board),
            [f"{row.label}: {caveats(row)}." for row in board if caveats(row)] + notes(results, board),
        ]
    )


def long_form(results: Results, width: int | None = WIDTH) -> list[Block]:
    board = leaderboard(results)
    details = _by_agent("", [[name, *values] for name, values in figures(board).items()], board, width)
    blocks: list[Block] = ["Pass rate", _leaders(board), notes(results, board)]
    blocks += ["Details", [f"{row.label}: {identity(row)}" for row in board if identity(row)], details]
    blocks += ["Rewards", _matrix(results, board, width), legend(results)]
    reasons = _reasons(results)
    return [*blocks, "Trials that did not pass, or need review", reasons] if reasons else blocks


def as_text(blocks: Sequence[Block]) -> str:
    def wrap(line: str) -> str:
        line = one_line(line, 1000)
        if len(line) <= WIDTH:
            return line
        return textwrap.fill(line, WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)

    def lay_out(block: Block) -> str:
        if isinstance(block, Table):
            return _tabulate(block, "simple", lambda cell: one_line(cell, 200))
        return f"{wrap(block)}:" if isinstance(block, str) else "\n".join(map(wrap, block))

    return "\n\n".join(lay_out(block) for block in blocks if block)


def as_markdown(blocks: Sequence[Block]) -> str:
    def escape(text: str) -> str:
        """Also what would start a list, and what a forge would turn into a link, a mention or a formula."""
        line = printable(" ".join(text.split()))
        return re.sub(r"^(\d+)([.)] )", r"\1\\\2", re.sub(MARKUP, r"\\\g<0>", line))

    def lay_out(block: Block) -> str:
        if isinstance(block, Table):
            return _tabulate(block, "github", escape)
        return f"## {escape(block)}" if isinstance(block, str) else "\n".join(f"- {escape(line)}" for line in block)

    return "\n\n".join(lay_out(block) for block in blocks if block)


def percent(share: float | None) -> str:
    """Never 0% or 100% for a share that is only close to it."""
    if share is None:
        return "-"
    text = f"{share:.0%}" if share in (0, 1) or 0.01 <= share <= 0.99 else f"{share:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)


def dollars(amount: float | None, lower_bound: bool = False) -> str:
    if amount is None:
        return "-"
    digits = f"{amount:.9f}".rstrip("0") if 0 < amount < 0.0001 else f"{amount:,.{4 if 0 < amount < 0.1 else 2}f}"
    return f"{'≥' if lower_bound else ''}${digits}"


def share_of(rate: Rate) -> str:
    return f"{percent(rate.rate)} ({rate.passed}/{rate.trials})"


def span(rate: Rate) -> str:
    return f"{percent(rate.low)}–{percent(rate.high)}" if rate.trials else "-"


def cell(entries: Sequence[Entry]) -> str:
    """One attempt's reward, or passes over verdicts, and then the marks."""
    rewards = [entry.trial.reward or 0 for entry in entries if entry.scored]
    marks = Counter(mark for entry in entries for mark, (applies, _) in MARKS.items() if applies(entry))
    if len(entries) == 1:
        return " ".join([*map(_reward, rewards), *marks])
    parts = [f"{sum(map(is_pass, entries))}/{len(rewards)}"] if rewards else []
    parts += [f"({_reward(stats.mean(rewards))})"] if set(rewards) - {0, 1} else []
    return " ".join(parts + [f"{number}{mark}" for mark, number in marks.items()])


def legend(results: Results) -> list[str]:
    lines = [f"{mark} = {text}" for mark, (applies, text) in MARKS.items() if any(map(applies, results.entries))]
    return lines + [f"* = {STARTER}"] * any(entry.trial.starter for entry in results.entries)


def notes(results: Results, board: Sequence[Standing]) -> list[str]:
    rates = [row.pass_rate for row in board if row.pass_rate.trials]
    lines = []
    if not all(isclose(rate.rate or 0, rate.passed / rate.trials) for rate in rates):
        lines.append("Some cases have more verdicts than others. In a rate, each case weighs the same.")
    if any(row.token_usage.cost_lower_bound and row.token_usage.cost_usd is not None for row in board):
        lines.append("≥ marks a lower bound: some tries' costs are unknown.")
    return results.notes + lines


def identity(row: Standing) -> str:
    """A label need not name the model or the CLI's version, and a published figure must."""
    return " · ".join(filter(None, [row.model, row.cli_version and f"{row.backend} {row.cli_version}"]))


def caveats(row: Standing, *, brief: bool = False) -> str:
    """What stands beside a rate. `brief` is for where the rate with errors as 0 has a column of its own."""
    as_zero = "" if brief else f" (with errors as 0: {share_of(row.pass_rate_errors_as_zero)})"
    counts = {
        f"{row.infra_error} infra_error{as_zero}": row.infra_error,
        f"{row.not_run} not_run": row.not_run,
        f"{row.unscored} unscored": row.unscored,
        f"{row.retried_tries} retried": row.retried_tries,
        count(row.judge_timeouts, "judge timeout"): row.judge_timeouts,
        f"{row.passed_needs_review} of the passes to review": row.passed_needs_review,
    }
    parts = [text for text, number in counts.items() if number]
    if row.reward_mean is not None and not isclose(row.reward_mean, row.pass_rate.rate or 0):
        parts.append(f"mean reward {_reward(row.reward_mean)}")
    return ", ".join(parts)


def figures(board: Sequence[Standing]) -> dict[str, list[str]]:
    """Every figure by name, with one value for each agent."""

    def tokens(name: str) -> Callable[[Standing], str]:
        def show(row: Standing) -> str:
            value = getattr(row.token_usage, name)
            return "-" if value is None else f"{'≥' if row.token_usage.tokens_lower_bound else ''}{value:,}"

        return show

    def over(share: float | None, number: int, noun: str) -> str:
        return "-" if share is None else f"{percent(share)} ({count(number, noun)})"

    ks = sorted({k for row in board for k in row.pass_at_k} - {1})
    shown: dict[str, Callable[[Standing], object]] = {
        "planned": lambda row: row.planned,
        "passed": lambda row: row.passed,
        "failed": lambda row: row.failed,
        "infra_error": lambda row: row.infra_error,
        "not_run": lambda row: row.not_run,
        **({"unscored": lambda row: row.unscored} if any(row.unscored for row in board) else {}),
        "retried tries": lambda row: row.retried_tries,
        "judge timeouts": lambda row: row.judge_timeouts,
        "passes to review": lambda row: row.passed_needs_review,
        "pass rate": lambda row: share_of(row.pass_rate),
        "with errors as 0": lambda row: share_of(row.pass_rate_errors_as_zero),
        "with reviews as 0": lambda row: share_of(row.pass_rate_review_as_zero),
        **{f"pass@{k}": lambda row, k=k: over(row.pass_at_k.get(k), row.pass_rate.cases, "case") for k in ks},
        **{f"pass^{k}": lambda row, k=k: over(row.pass_all_k.get(k), row.pass_rate.cases, "case") for k in ks},
        "cases solved": lambda row: f"{row.solved_cases}/{row.pass_rate.cases}",
        "mean reward": lambda row: "-" if row.reward_mean is None else _reward(row.reward_mean),
        "tests passed": lambda row: over(row.test_share, row.test_share_trials, "trial"),
        "cost per trial": lambda row: dollars(row.cost_per_trial_usd, row.token_usage.cost_lower_bound),
        "cost per solved case": lambda row: dollars(row.cost_per_solved_case_usd, row.token_usage.cost_lower_bound),
        "input tokens": tokens("input_tokens"),
        "of them cached": tokens("cached_input_tokens"),
        "output tokens": tokens("output_tokens"),
        "mean solve time": lambda row: "-" if row.solve_seconds_mean is None else f"{row.solve_seconds_mean:,.1f} s",
    }
    return {name: [str(show(row)) for row in board] for name, show in shown.items()}


def _reward(value: float) -> str:
    text = f"{value:.3g}"
    return f"{value:.9g}" if text == "1" else text


def _tabulate(table: Table, style: str, escape: Callable[[str], str]) -> str:
    headings, *rows = ([escape(text) for text in row] for row in table.rows)
    return tabulate(rows, headings, tablefmt=style, disable_numparse=True)


def _by_agent(corner: str, rows: list[list[str]], board: Sequence[Standing], width: int | None) -> Table:
    """Where their names would not fit, the agents go by their numbers on the leaderboard."""
    named = [[corner, *(row.label for row in board)], *rows]
    needed = sum(max(len(column[0]) + 2, *map(len, column)) + 2 for column in zip(*named, strict=True)) - 2
    fits = width is None or needed <= width or len(board) == 1
    return Table(named if fits else [[corner, *(f"#{number + 1}" for number in range(len(board)))], *rows])


def _matrix(results: Results, board: Sequence[Standing], width: int | None) -> Table:
    rows = []
    for case, entries in sorted(grouped(results.entries, lambda entry: entry.case).items()):
        by_agent = grouped(entries, lambda entry: entry.agent)
        rows.append([case + "*" * entries[0].trial.starter, *(cell(by_agent.get(row.label, ())) for row in board)])
    return _by_agent("case", rows, board, width)


def _leaders(board: Sequence[Standing]) -> Table:
    rows = [["agent", "pass rate", "95% interval", "cost"]]
    for number, row in enumerate(board, 1):
        cost = dollars(row.token_usage.cost_usd, row.token_usage.cost_lower_bound)
        rows.append([f"#{number} {row.label}", share_of(row.pass_rate), span(row.pass_rate), cost])
    return Table(rows)


def _reasons(results: Results) -> list[str]:
    """A case's attempts with one reason share a line, and so do all of an agent's that have no verdict."""
    lines = []
    wanted = (entry for entry in results.entries if not is_pass(entry) or entry.trial.needs_review)
    for same in grouped(wanted, lambda entry: (entry.agent, entry.trial.reason, entry.scored and entry.case)).values():
        first, attempts = same[0], [str(entry.trial.attempt) for entry in same]
        if any(entry.case != first.case for entry in same):
            which = f"{count(len(same), 'trial')}, {first.agent}"
        elif attempts == ["1"]:
            which = f"{first.case}, {first.agent}"
        else:
            numbers = count(len(same), "attempt") if same[1:] else f"attempt {attempts[0]}"
            which = f"{first.case}, {first.agent}, {numbers}"
        lines.append(f"{which}: {first.trial.reason}")
    return lines

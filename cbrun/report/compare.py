"""Two agents on the cases that both have a verdict for, paired case by case."""

from collections.abc import Callable, Sequence
from math import isclose

from msgspec import Struct

from cbrun.errors import InputError
from cbrun.report import stats, tables
from cbrun.report.results import Entry, case_key, grouped
from cbrun.report.summary import Rate, is_pass, rate
from cbrun.text import count

Pair = tuple[list[Entry], list[Entry]]


class Side(Struct, frozen=True):
    name: str
    entries: Sequence[Entry]
    """One agent's, with one version of each case."""


class Difference(Struct, frozen=True, kw_only=True):
    """B less A, as the mean over cases."""

    mean: float
    low: float
    high: float
    cases: int

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


class Flip(Struct, frozen=True, kw_only=True):
    case: str
    a: str
    b: str
    change: float


class Comparison(Struct, frozen=True, kw_only=True):
    a: str
    b: str
    a_rate: Rate
    b_rate: Rate
    difference: Difference
    difference_errors_as_zero: Difference | None
    difference_in_reward: Difference | None
    distinguishable: bool
    verdict: str
    flipped: list[Flip]
    notes: list[str]


def compare(a: Side, b: Side) -> Comparison:
    if a.entries[0].run.plan.run_id == b.entries[0].run.plan.run_id and a.entries[0].agent == b.entries[0].agent:
        raise InputError(f"{a.name} and {b.name} are the same trials. Name two runs, or two agents.")
    pairs = _pairs(a, b, lambda entry: entry.scored)
    notes = _left_out(a, b, pairs)
    if not pairs:
        raise InputError(" ".join([f"{a.name} and {b.name} have no case that both have a verdict for.", *notes]))
    with_errors = _pairs(a, b, lambda entry: entry.scored or entry.status == "infra_error")
    has_errors = any(not entry.scored for pair in with_errors for own in pair for entry in own)
    rewards = {_reward(entry) for pair in pairs for own in pair for entry in own}
    has_fractions = bool(rewards - {0, 1}) and all(0 <= reward <= 1 for reward in rewards)
    difference = _difference(pairs, is_pass)
    as_zero = _difference(with_errors, is_pass) if has_errors else None
    flips = [
        Flip(case=pair[0][0].trial.case_id, a=tables.cell(pair[0]), b=tables.cell(pair[1]), change=change)
        for pair in pairs
        if not isclose(change := _change(pair, is_pass) or _change(pair, _reward), 0, abs_tol=1e-12)
    ]
    return Comparison(
        a=a.name,
        b=b.name,
        a_rate=rate([entry for pair in pairs for entry in pair[0]], is_pass),
        b_rate=rate([entry for pair in pairs for entry in pair[1]], is_pass),
        difference=difference,
        difference_errors_as_zero=as_zero,
        difference_in_reward=_difference(pairs, _reward) if has_fractions else None,
        distinguishable=difference.is_clear,
        verdict=_verdict(a.name, b.name, difference, as_zero),
        flipped=sorted(flips, key=lambda flip: (-flip.change, flip.case)),
        notes=notes + _cautions(pairs),
    )


def blocks(result: Comparison) -> list[tables.Block]:
    sides = [["", "agent", "pass rate", "95% interval"]]
    for letter, name, own in (("A", result.a, result.a_rate), ("B", result.b, result.b_rate)):
        sides.append([letter, name, tables.share_of(own), tables.span(own)])
    differences = [["B less A", "points", "95% interval", "cases"]]
    for name, found in (
        ("pass rate", result.difference),
        ("with errors as 0", result.difference_errors_as_zero),
        ("mean reward", result.difference_in_reward),
    ):
        if found:
            differences.append([name, _points(found.mean), _range(found), str(found.cases)])
    shown: list[tables.Block] = [tables.Table(sides), tables.Table(differences), [result.verdict], result.notes]
    if not result.flipped:
        return [*shown, ["No case flipped."]]
    gains = sum(flip.change > 0 for flip in result.flipped)
    rows = [[flip.case, flip.a, flip.b, "B" if flip.change > 0 else "A"] for flip in result.flipped]
    heading = f"Cases that flipped ({gains} better with B, {len(rows) - gains} with A)"
    return [*shown, heading, tables.Table([["case", "A", "B", "better"], *rows])]


def _reward(entry: Entry) -> float:
    return entry.trial.reward or 0


def _pairs(a: Side, b: Side, wanted: Callable[[Entry], bool]) -> list[Pair]:
    left, right = (grouped(filter(wanted, side.entries), lambda entry: case_key(entry.trial)) for side in (a, b))
    return [(left[key], right[key]) for key in left if key in right]


def _change(pair: Pair, value: Callable[[Entry], float]) -> float:
    before, after = (stats.mean([value(entry) for entry in own]) for own in pair)
    return after - before


def _difference(pairs: list[Pair], value: Callable[[Entry], float]) -> Difference:
    changes = [_change(pair, value) for pair in pairs]
    low, high = stats.interval(changes, -1, 1)
    return Difference(mean=stats.mean(changes), low=low, high=high, cases=len(changes))


def _points(share: float) -> str:
    return f"{share * 100:+.1f}"


def _range(found: Difference) -> str:
    return f"{_points(found.low)} to {_points(found.high)}"


def _verdict(a: str, b: str, found: Difference, as_zero: Difference | None) -> str:
    cases = count(found.cases, "shared case")
    if found.is_clear:
        better, worse = (b, a) if found.mean > 0 else (a, b)
        text = f"{better} passes more than {worse}: on {cases}, the gap is larger than chance explains."
    else:
        text = f"The data cannot tell their pass rates apart: on {cases}, the gap could be anything from"
        text += f" {_range(found)} points. That does not show that they are equal. More cases would narrow it."
    if as_zero and (as_zero.low > 0, as_zero.high < 0) != (found.low > 0, found.high < 0):
        text += " With errors as 0 the answer changes, so finish those trials with --resume first."
    return text


def _left_out(a: Side, b: Side, pairs: list[Pair]) -> list[str]:
    left, right = ({entry.trial.case_id: case_key(entry.trial) for entry in side.entries} for side in (a, b))
    shared = left.keys() & right.keys()
    changed = {name for name in shared if left[name] != right[name]}
    groups = {
        "that only A has": left.keys() - shared,
        "that only B has": right.keys() - shared,
        "whose specification, environment or tests differ between A and B": changed,
        "that A or B has no verdict for": shared - changed - {pair[0][0].trial.case_id for pair in pairs},
    }
    return [
        f"Left out: {count(len(names), 'case')} {why} ({', '.join(sorted(names)[:5])}{', …' * (len(names) > 5)})."
        for why, names in groups.items()
        if names
    ]


def _cautions(pairs: list[Pair]) -> list[str]:
    notes = []
    for name in ("network", "agent_timeout_sec", "judge_timeout_sec", "limits", "emulated"):
        if any(
            {getattr(entry.trial, name) for entry in a} != {getattr(entry.trial, name) for entry in b} for a, b in pairs
        ):
            notes.append(f"A and B did not run under the same conditions: their records differ in {name}.")
    for index, letter in enumerate("AB"):
        entries = [entry for pair in pairs for entry in pair[index]]
        if doubted := sum(is_pass(entry) and entry.trial.needs_review for entry in entries):
            notes.append(f"{letter}: {doubted} of the passes to review (R).")
        if timeouts := sum(entry.trial.judge_timed_out for entry in entries):
            notes.append(
                f"{letter}: {count(timeouts, 'judge timeout')} (T); --test-timeout-sec gives the judge longer."
            )
    return notes

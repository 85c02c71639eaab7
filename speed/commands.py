"""The commands that start no container."""

from collections.abc import Iterator
from functools import partial

from support import make_case
from synthetic import large_run

from speed import peers
from speed.bench import BIN, Bench, Row, ratios, row, seconds, timed

cbrun = partial(timed, BIN / "cbrun")


def start_up(bench: Bench) -> Iterator[Row]:
    theirs, helped, listed = bench.in_turns(
        partial(timed, peers.harbor(), "--help", env=peers.harbor_env()),
        partial(cbrun, "--help"),
        partial(cbrun, "list"),
    )
    yield row("`cbrun --help`: speed against `harbor --help`", ratios(theirs, helped), "x", least=5)
    yield row("`cbrun list`: speed against `harbor --help`", ratios(theirs, listed), "x", least=5)


def run_folders(bench: Bench) -> Iterator[Row]:
    for size in (100, 10_000):
        large_run(run := bench.fresh(), size)
        cases = bench.fresh()
        for number in range(size // 20):
            make_case(cases, f"case{number:04}")
        native = ["--cases-root", cases, "--all"]
        commands = {
            f"`report`, {size:,} trials": ["report", run],
            f"`report` as HTML, {size:,} trials": ["report", run, "--format=html"],
            f"`export public`, {size:,} trials": ["export", "public", run, "--out"],
            f"`export atif`, {size:,} trials": ["export", "atif", run, "--out"],
            f"`list`, {size // 20} cases": ["list", *native],
            f"`--dry-run`, {size // 20} cases": [*native, "--backend=oracle", "--dry-run", "--out"],
        }
        for name, words in commands.items():
            (samples,) = bench.in_turns(lambda words=words: cbrun(*words, *[bench.fresh()] * (words[-1] == "--out")))
            yield row(f"{name} ({max(sample.peak_mb for sample in samples):.0f} MB)", seconds(samples), " s")

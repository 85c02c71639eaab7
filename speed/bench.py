"""Measuring commands in turns, so that whatever disturbs the machine meets each of them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

BIN = Path(sys.executable).parent


class Sample(NamedTuple):
    seconds: float
    peak_mb: float = 0
    """Of the largest process."""
    records: tuple[dict[str, Any], ...] = ()


class Row(NamedTuple):
    work: str
    figure: str
    target: str
    verdict: str


def row(work: str, values: Iterable[float], unit: str, *, least: float = 0, most: float = 0) -> Row:
    low, *_, high = ordered = sorted([*values] * 2)
    middle = median(ordered)
    digits = 2 if middle < 10 else 0
    target = f"at least {least:g}{unit}" if least else f"at most {most:g}{unit}" if most else ""
    verdict = "" if not target else "met" if least <= middle <= (most or middle) else "MISSED"
    made = Row(work, f"{middle:.{digits}f}{unit} ({low:.{digits}f} to {high:.{digits}f})", target, verdict)
    print(*made, sep="  ", file=sys.stderr)
    return made


def seconds(samples: Iterable[Sample]) -> list[float]:
    return [sample.seconds for sample in samples]


def ratios(above: Iterable[Sample], below: Iterable[Sample]) -> list[float]:
    """Round by round."""
    return [a / b for a, b in zip(seconds(above), seconds(below), strict=True)]


def timed(*argv: object, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Sample:
    """A command that fails has no time."""
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        process = subprocess.Popen(
            [str(word) for word in argv],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env={**os.environ, **(env or {})},
        )
        _, status, usage = os.wait4(process.pid, 0)
        elapsed, process.returncode = time.monotonic() - began, status
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(map(str, argv))} failed:\n{output.read()[-4000:].decode(errors='replace')}")
    return Sample(elapsed, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


@dataclass
class Bench:
    folder: Path
    rounds: int
    cases_root: Path | None
    _numbers: Iterable[int] = field(default_factory=count)

    def fresh(self) -> Path:
        """A name that does not exist yet."""
        return self.folder / str(next(iter(self._numbers)))

    def in_turns(self, *contenders: Callable[[], Sample]) -> list[list[Sample]]:
        """Each contender's samples. The first round builds images and fills caches, and is left out."""
        rounds = [[contender() for contender in contenders] for _ in range(self.rounds + 1)]
        return [list(samples) for samples in zip(*rounds[1:], strict=True)]

    def run(self, *args: object, env: Mapping[str, str] | None = None) -> Sample:
        """A run of cbrun, in which every trial must pass."""
        sample = timed(BIN / "cbrun", *args, "--out", out := self.fresh(), env=env)
        records = json.loads((out / "summary.json").read_text())["trials"]
        if failed := [record["reason"] for record in records if record["reward"] != 1]:
            sys.exit(f"a timed trial did not pass: {failed[0]}")
        for large in (*out.rglob("*.tar.gz"), *out.rglob("agent.log")):
            large.unlink()
        return sample._replace(records=tuple(records))

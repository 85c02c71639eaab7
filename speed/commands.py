"""The commands that start no container, on small and large inputs."""

import json
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from support import ROOT, make_case, write_files
from synthetic import large_run

from cbrun import files
from cbrun.runfolder import RECORD, read_run, try_name
from speed import peers
from speed.bench import BIN, Bench, Row, ratios, row, seconds, timed
from speed.trials import TASK

CBRUN = BIN / "cbrun"


def start_up(bench: Bench) -> Iterator[Row]:
    theirs, helped, listed = bench.in_turns(
        partial(timed, peers.harbor(), "--help", env=peers.harbor_env()),
        partial(timed, CBRUN, "--help"),
        partial(timed, CBRUN, "list"),
    )
    yield row("`cbrun --help`: speed against `harbor --help`", ratios(theirs, helped), "x", least=5)
    yield row("`cbrun list`: speed against `harbor --help`", ratios(theirs, listed), "x", least=5)


def _rows(bench: Bench, commands: Mapping[str, Sequence[object]]) -> Iterator[Row]:
    """A command that ends in `--out` gets a new folder each time."""
    for name, words in commands.items():
        (samples,) = bench.in_turns(lambda words=words: timed(*words, *[bench.fresh()] * (words[-1] == "--out")))
        yield row(f"{name} ({max(sample.peak_mb for sample in samples):.0f} MB)", seconds(samples), " s")


def run_folders(bench: Bench) -> Iterator[Row]:
    for size in (100, 10_000):
        large_run(run := bench.fresh(), size)
        commands = {
            "`report`": [CBRUN, "report", run],
            "`make report FORMAT=html`": ["make", "-C", ROOT, "report", f"OUT={run}", "FORMAT=html"],
            "`export public`": [CBRUN, "export", "public", run, "--out"],
            "`export atif`": [CBRUN, "export", "atif", run, "--out"],
            "`--resume` when finished": [CBRUN, "--resume", f"--out={_finished_run(bench, size)}"],
        }
        yield from _rows(bench, {f"{name}, {size:,} trials": words for name, words in commands.items()})


def _finished_run(bench: Bench, size: int) -> Path:
    """A real plan of 20 attempts at each case, which a cost cap of 0 keeps from starting, with made-up records."""
    cases, out = bench.fresh(), bench.fresh()
    for number in range(size // 20):
        make_case(cases, f"case{number:04}")
    flags = ["--cases-root", cases, "--all", "--backend=oracle", "--repeat=20", "--max-cost-usd=0", "--out", out]
    subprocess.run([CBRUN, *flags], capture_output=True)
    for cell in read_run(out).plan.cells:
        for attempt in range(1, cell.attempts + 1):
            name, began = f"{cell.blank.dir}/{try_name(attempt, 1)}", "2027-01-01T00:00:00+00:00"
            record = replace(cell.blank, attempt=attempt, dir=name, reward=1, outcome="passed", started_at=began)
            files.write_json(out / name / RECORD, record)
    return out


def _datasets(folder: Path, size: int) -> dict[str, Path]:
    patch = "diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-a\n+b\n"
    issue = {"repo": "pallets/flask", "version": "2.3", "base_commit": "0" * 40, "patch": patch, "test_patch": patch}
    issue |= {"problem_statement": "It fails. " * 300, "FAIL_TO_PASS": ["a.py::test"], "PASS_TO_PASS": []}
    question = {"Question": "Who? " * 100, "Level": 1, "Final answer": "Nobody", "file_name": ""}
    contents = {
        "swebench.jsonl": "\n".join(json.dumps(issue | {"instance_id": f"a__b-{n}"}) for n in range(size)),
        "gaia.jsonl": "\n".join(json.dumps(question | {"task_id": f"q{n}"}) for n in range(size)),
    }
    for number in range(size):
        make_case(folder / "codingbench", f"case{number:04}")
        contents |= {f"harbor/task{number}/{name}": text for name, text in TASK.items()}
        program = f"programbench/a__b{number}.abc1234"
        contents[f"{program}/task.yaml"] = "repository: a/b\ncommit: abc1234\nlanguage: c\n"
        contents[f"{program}/tests.json"] = json.dumps({"branches": {"main": {"tests": ["t"]}}})
    return {path.stem: path for path in sorted(write_files(folder, contents).iterdir())}


def benchmarks(bench: Bench) -> Iterator[Row]:
    for size in (5, 500):
        for name, path in _datasets(bench.fresh(), size).items():
            source = (
                ["--cases-root", path, "--all"] if name == "codingbench" else ["--benchmark", name, "--dataset", path]
            )
            words = [CBRUN, *source, "--backend=nop", "--dry-run", "--out"]
            yield from _rows(bench, {f"`--dry-run`, {size} {name} cases": words})

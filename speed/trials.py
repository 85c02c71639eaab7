"""Whole trials and gradings."""

import json
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from support import ROOT, SOLVE, make_case, write_files

from cbrun.bundle import Bundle
from cbrun.case import Image
from cbrun.images.build import ensure
from speed import peers
from speed.bench import BIN, Bench, Row, Sample, ratios, row, seconds, timed

TRIALS = 8
TASK = {
    "task.toml": '[environment]\ndocker_image = "debian:bookworm-slim"\n',
    "instruction.md": "Create the file /tmp/made.\n",
    "solution/solve.sh": "#!/bin/bash\ntouch /tmp/made\n",
    "tests/test.sh": "#!/bin/bash\nls /tmp/made | wc -l >/logs/verifier/reward.txt\n",
}
NO_GRACE = {"environment/docker-compose.yaml": "services:\n  main:\n    stop_grace_period: 0s\n"}


def trivial_case(bench: Bench) -> list[object]:
    """The flags of an oracle run of two tests."""
    return ["--cases-root", make_case(bench.fresh()).parent, "--all", "--backend=oracle"]


def plain_pytest(case: Path) -> list[str]:
    """The arguments of a `docker run` that has the tests and the reference in its image, and only runs pytest."""
    timed(BIN / "cbrun", "build", "--cases-root", case.parent, "--case", case.name, "--backend=nop")
    final = case / "milestones/final"
    image = Image(
        name="cbrun-speed/floor",
        parents={"BASE": Image(name=f"cbrun-speed/{case.name}:deliverable")},
        dockerfile="ARG BASE\nFROM $BASE\nCOPY app /app\nWORKDIR /app\nENV PYTHONPATH=/app:/app/src\n",
        context=Bundle.copy(case / "milestones/gt/code", "app"),
    )
    tests = [f"/tests/final/{name}" for name in json.loads((final / "test_manifest.json").read_text())["test_files"]]
    return [ensure(image).tag, "python3", "-m", "pytest", "-q", *tests]


def trivial_trials(bench: Bench) -> Iterator[Row]:
    native, task = trivial_case(bench), write_files(bench.fresh(), TASK | NO_GRACE)
    judge = plain_pytest(Path(str(native[1])) / "case800")
    for jobs in (1, 4):
        many, name = ["--repeat", TRIALS, "--jobs", jobs], f"{TRIALS} trivial trials, `--jobs {jobs}`"
        ours, floor, theirs, hosted = bench.in_turns(
            partial(bench.run, *native, *many),
            partial(peers.bare, [[judge[0], "sh", "-c", SOLVE], judge], TRIALS, jobs),
            lambda jobs=jobs: peers.harbor_run(task, TRIALS, jobs, bench.fresh()),
            partial(bench.run, "--benchmark=harbor", "--dataset", task, "--backend=oracle", *many),
        )
        yield row(name, seconds(ours), " s")
        yield row(f"{name}: speed against tuned Harbor", ratios(theirs, ours), "x", least=2)
        yield row(f"{name}: time against the floor", ratios(ours, floor), "x", most=1.5)
        least = 5 if jobs == 1 else 3
        yield row(
            f"Harbor's task, `--jobs {jobs}`: speed against tuned Harbor", ratios(theirs, hosted), "x", least=least
        )


def _suites(bench: Bench) -> list[Path]:
    return sorted(bench.cases_root.glob("case*")) if bench.cases_root else [ROOT / "cases/case010"]


def _judge(case: Path, workspace: Path) -> Sample:
    return timed(BIN / "cbrun-judge", "--cases-root", case.parent, "--case", case.name, "--workspace", workspace)


def judging(bench: Bench) -> Iterator[Row]:
    for case in _suites(bench):
        ours, floor = bench.in_turns(
            partial(_judge, case, case / "milestones/gt/code"), partial(peers.bare, [plain_pytest(case)])
        )
        yield row(f"`cbrun-judge` on {case.name}: time against plain pytest", ratios(ours, floor), "x", most=1.5)


def checking(bench: Bench) -> Iterator[Row]:
    (empty := bench.fresh()).mkdir()
    for case in _suites(bench):
        judged = [*[case / "milestones/gt/code"] * 3, empty, *case.glob("controls/*/app")]
        ours, parts = bench.in_turns(
            partial(timed, BIN / "cbrun", "check", "--cases-root", case.parent, "--case", case.name, "--proven-only"),
            lambda case=case, judged=judged: Sample(sum(_judge(case, workspace).seconds for workspace in judged)),
        )
        yield row(f"`check` on {case.name}: time against its judge runs", ratios(ours, parts), "x", most=1.2)


def scaling(bench: Bench) -> Iterator[Row]:
    run = partial(bench.run, *trivial_case(bench), "--jobs=4", "--repeat")
    few, many = bench.in_turns(partial(run, TRIALS), partial(run, 10 * TRIALS))
    yield row("10 times the trials: time", ratios(many, few), "x", most=11)
    yield row("10 times the trials: memory", [a.peak_mb / b.peak_mb for a, b in zip(many, few, strict=True)], "x")


def cluster(bench: Bench) -> Iterator[Row]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, run = f"tcp://127.0.0.1:{port}", partial(bench.run, *trivial_case(bench), "--repeat", TRIALS)
    with ExitStack() as stack:
        for words in (["scheduler", f"--port={port}"], ["worker", address, "--nthreads=4", "--no-nanny"]):
            argv = [BIN / "dask", *words, "--host=127.0.0.1", "--no-dashboard"]
            process = stack.enter_context(subprocess.Popen(argv, cwd=bench.folder, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
        there, here = bench.in_turns(partial(run, "--scheduler", address), partial(run, "--jobs=4"))
    yield row(f"{TRIALS} trials on a Dask worker with 4 threads: time against `--jobs 4`", ratios(there, here), "x")

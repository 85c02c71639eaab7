"""Large images, workspaces and logs, and doing nothing."""

import secrets
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from support import SOLVE, docker, make_case, wait_for, write_spec

from speed.bench import BIN, Bench, Row, Sample, ratios, row, seconds, timed

KEY = {"SPEED_KEY": "made-up-0a1b2c3d4e5f6a7b"}
DENYLIST = {"source/denylist.json": {"install_ban": ["upstream"], "import_ban": ["upstream"]}}
IMAGE = "cbrun-speed/case800:agent"
FILLS = {
    "1 GB": "for n in $(seq 100); do cat /usr/bin/python3 /usr/bin/perl | head -c 10000000 >/app/$n; done",
    "100,000 files": "for n in $(seq 100); do mkdir /app/$n; seq 200000 | split -l 200 -d -a 3 - /app/$n/f; done",
}
IDLE_TRIALS, IDLE_SEC = 12, 20


def _agent(bench: Bench, command: str) -> list[object]:
    """The flags of a run with a secret to mask and a denylist to scan for."""
    spec = write_spec(bench.fresh(), command, env_passthrough=list(KEY))
    return ["--cases-root", make_case(bench.fresh(), files=DENYLIST).parent, "--all", "--agent-spec", spec]


def second_image(bench: Bench) -> Iterator[Row]:
    def build() -> Sample:
        # A layer of its own comes before the CLI's, so that the engine's cache cannot serve that.
        case = make_case(bench.fresh(), "case801", prd=secrets.token_hex(), install=f"touch /{secrets.token_hex(4)}")
        flags = ["build", "--cases-root", case.parent, "--all"]
        sample = timed(BIN / "cbrun", *flags, "--backend=codex")
        docker("image", "rm", *docker("images", "--format={{.Repository}}:{{.Tag}}", "cbrun-speed/case801").split())
        return sample

    yield row("A second case's images, with Codex", seconds(bench.in_turns(build)[0]), " s", most=10)


def workspaces(bench: Bench) -> Iterator[Row]:
    for name, fill in FILLS.items():
        ours, floor = bench.in_turns(
            partial(_handed_over, bench, _agent(bench, f"{fill}; {SOLVE}")), partial(_pipe, fill)
        )
        yield row(f"A workspace of {name}: time against tar through `gzip -1`", ratios(ours, floor), "x", most=2)
        yield row(f"A workspace of {name}: memory", [sample.peak_mb for sample in ours], " MB", most=150)


def _handed_over(bench: Bench, flags: list[object]) -> Sample:
    """From the agent's end to the verdict, so the two tests count too."""
    sample = bench.run(*flags, env=KEY)
    phases = sample.records[0]["phase_seconds"]
    return sample._replace(seconds=phases["save"] + phases["judge"])


def _pipe(fill: str) -> Sample:
    pair = [docker("run", "--detach", "--network=none", IMAGE, "sleep", "3600").strip() for _ in range(2)]
    try:
        docker("exec", pair[0], "sh", "-c", fill)
        script = 'docker exec "$0" tar -cC /app . | gzip -1 | docker exec --interactive "$1" tar -xzC /app'
        return timed("bash", "-o", "pipefail", "-c", script, *pair)
    finally:
        docker("rm", "--force", *pair)


def long_log(bench: Bench) -> Iterator[Row]:
    lines = 'yes "$(cat /usr/lib/python3*/argparse.py; echo "$SPEED_KEY")"'
    (samples,) = bench.in_turns(partial(bench.run, *_agent(bench, f"{lines} | head -c 1GB; {SOLVE}"), env=KEY))
    rates = [1000 / sample.records[0]["solve_seconds"] for sample in samples]
    yield row("An agent that prints 1 GB: masked and saved", rates, " MB/s", least=100)
    yield row("An agent that prints 1 GB: memory", [sample.peak_mb for sample in samples], " MB", most=150)


def idling(bench: Bench) -> Iterator[Row]:
    flags = [*_agent(bench, "echo idle; sleep 3600"), "--repeat", IDLE_TRIALS, "--jobs", IDLE_TRIALS, "--out"]
    out, shares = bench.fresh(), []
    with subprocess.Popen(
        [BIN / "cbrun", *map(str, flags), out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        try:
            wait_for(lambda: sum(bool(log.stat().st_size) for log in out.rglob("agent.log")) == IDLE_TRIALS, 600)
            boxes = docker("ps", "--quiet", "--filter=label=cbrun.run").split()
            roots = [run.pid, *map(int, docker("inspect", "--format={{.State.Pid}}", *boxes).split())]
            for _ in range(bench.rounds):
                before = sum(map(_cpu_sec, roots))
                time.sleep(IDLE_SEC)
                shares.append(100 * (sum(map(_cpu_sec, roots)) - before) / IDLE_SEC)
        finally:
            run.terminate()
    yield row(f"{IDLE_TRIALS} idle trials: cbrun, its clients and its watchdogs", shares, "% of a core", most=5)


def _cpu_sec(pid: int) -> float:
    """Of a process and its descendants, those that have ended too. It needs a local engine on Linux."""
    process = Path("/proc", str(pid))
    ended_ticks = (process / "stat").read_text().rpartition(")")[2].split()[13:15]
    own_ns = [int(path.read_text().split()[0]) for path in process.glob("task/*/schedstat")]
    children = [int(child) for path in process.glob("task/*/children") for child in path.read_text().split()]
    return sum(own_ns) / 1e9 + sum(map(int, ended_ticks)) / 100 + sum(map(_cpu_sec, children))

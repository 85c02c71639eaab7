"""Runs on a real engine that are interrupted, killed, crowded and short of room."""

import json
import os
import random
import shutil
import signal
import subprocess
import tarfile
import tempfile
from collections import Counter
from contextlib import closing, contextmanager

import pytest
from forwarder import Forwarder
from support import BIN, SOLVE, Cbrun, docker, make_case, wait_for, write_spec

from cbrun.images.build import usage_stamp

pytestmark = pytest.mark.slow

KEY = "sk-made-up-0123456789"
WAITS = f'{SOLVE}; echo "key $MY_KEY" > /app/notes; echo at work; [ -n "$GO" ] || sleep 600'
"""An agent that is found at work, unless GO is set."""


def command(cbrun, agent, *more):
    make_case(cbrun.cases)
    spec = write_spec(cbrun.folder, agent, env_passthrough=["MY_KEY", "GO"])
    return ["--cases-root", cbrun.cases, "--case", "case800", "--agent-spec", spec, "--out", cbrun.out, *more]


@contextmanager
def at_work(cbrun, *more, env=None, agents=1):
    """The log shows while the solve goes on, as `tail -f` needs."""
    with cbrun.start(*command(cbrun, WAITS, *more), env={"MY_KEY": KEY, **(env or {})}) as process:
        try:
            wait_for(lambda: sum("at work" in log.read_text() for log in cbrun.out.rglob("agent.log")) == agents, 300)
            yield process
        finally:
            process.terminate()
            process.communicate(timeout=120)


def kill(cbrun, process):
    process.kill()
    process.wait()
    label = json.loads((cbrun.out / "run.json").read_text())["run_id"]
    wait_for(lambda: not docker("ps", "-q", f"--filter=label=cbrun.run={label}"), 60)


def notes(archive):
    with tarfile.open(archive) as tar:
        return tar.extractfile("./notes").read().decode().strip()


def first_workspace(cbrun):
    return cbrun.out / "case800/mine/attempt-1/workspace.tar.gz"


def second(cbrun):
    (cbrun.folder / "second").mkdir()
    return Cbrun(cbrun.folder / "second")


def disown_images(cache, but=()):
    """Images and volumes serve other tests too, so a cache that is cleaned must not claim them."""
    for stamp in [*cache.glob("images/*"), *cache.glob("volumes/*")]:
        if stamp.name not in [usage_stamp(tag).name for tag in but]:
            stamp.unlink()


MASKED = "key " + "*" * len(KEY)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_work_and_says_how_to_resume(cbrun, number):
    with at_work(cbrun, "--repeat", 2, "--jobs", 1) as process:
        process.send_signal(number)
        wait_for(lambda: process.poll() is not None)
        said = process.stderr.read()
    assert process.returncode == 130 and f"cbrun --resume --out {cbrun.out}" in said and "\x1b" not in said
    assert notes(first_workspace(cbrun)) == MASKED
    assert [trial["outcome"] for trial in cbrun.trials()] == ["not_run"] * 2
    assert not cbrun.leftovers()


def test_a_resume_saves_a_killed_runs_work_and_masks_a_key_that_it_was_not_given(cbrun):
    with at_work(cbrun) as process:
        kill(cbrun, process)
    cbrun("--resume", "--out", cbrun.out, env={"GO": "1"})
    assert notes(first_workspace(cbrun)) == MASKED
    assert [(trial["reward"], trial["tries"]) for trial in cbrun.trials()] == [(1, 2)]
    assert not cbrun.leftovers()


def test_work_that_cannot_be_masked_is_kept_out_of_the_run_folder(cbrun):
    cache = cbrun.folder / "cache"
    with at_work(cbrun, "--cache-root", cache) as process:
        kill(cbrun, process)
    (cache / "live").rename(cbrun.folder / "lost")
    done = cbrun("--resume", "--out", cbrun.out, "--cache-root", cache, "--max-cost-usd", 0, status=1)
    assert not first_workspace(cbrun).exists() and "not masked" in done.stderr
    assert [notes(archive) for archive in (cache / "rescued").iterdir()] == [f"key {KEY}"]
    assert (cache / "rescued").stat().st_mode & 0o077 == 0 and not cbrun.leftovers()


def test_clean_saves_a_dead_run_and_leaves_a_live_one_alone(cbrun):
    cache, dead = ["--cache-root", cbrun.folder / "cache"], second(cbrun)
    with at_work(cbrun, *cache) as process:
        with at_work(dead, *cache) as other:
            kill(dead, other)
        held = cbrun.leftovers()
        assert "another cbrun is writing" in cbrun(*command(cbrun, WAITS), status=2).stderr
        assert "kept while 1 run is going on" in cbrun("clean", *cache).stderr
        assert notes(first_workspace(dead)) == MASKED and not dead.leftovers()
        assert cbrun.leftovers() == held and process.poll() is None


def test_a_moved_runs_work_never_lands_in_the_run_that_took_its_place(cbrun):
    cache, moved = cbrun.folder / "cache", second(cbrun)
    with at_work(cbrun, "--cache-root", cache) as process:
        kill(cbrun, process)
    shutil.copytree(cbrun.out, moved.out)
    plan = json.loads((cbrun.out / "run.json").read_text())
    (cbrun.out / "run.json").write_text(json.dumps(plan | {"run_id": "another"}))
    disown_images(cache)
    cbrun("clean", "--cache-root", cache)
    assert [notes(archive) for archive in (cache / "rescued").iterdir()] == [MASKED]
    assert not first_workspace(cbrun).exists() and not moved.leftovers()


def test_clean_frees_what_is_stale_and_nothing_else(cbrun):
    cache, name = cbrun.folder / "cache", f"stale-{os.urandom(4).hex()}"
    make_case(cbrun.cases)

    def build(script):
        spec = write_spec(cbrun.folder, "true", name, install_script=script)
        done = cbrun("build", "--cases-root", cbrun.cases, "--all", "--agent-spec", spec, "--cache-root", cache)
        return done.stdout.split()[-1]

    old, new = build(f"echo {name} > /one"), build(f"echo {name} > /two")
    disown_images(cache, but=(old, new))
    (cache / "references").mkdir()
    for file in ("old.json", "new.json"):
        (cache / "references" / file).write_bytes(bytes(2_000_000))
    os.utime(cache / "references/old.json", (0, 0))

    def left():
        return [tag for tag in (old, new) if docker("image", "ls", "-q", tag)], len(list(cache.glob("references/*")))

    assert "2.0 MB" in cbrun("clean", "--cache-root", cache).stdout
    assert left() == ([new], 1)
    cbrun("clean", "--all", "--cache-root", cache)
    assert left() == ([], 0)


@pytest.fixture
def link():
    with tempfile.TemporaryDirectory() as short, closing(Forwarder(f"{short}/docker.sock")) as forwarder:
        yield forwarder


def test_a_connection_that_breaks_is_never_the_agents_failure(cbrun, link):
    once = iter([True])
    link.refuses = lambda request: b"/exec HTTP" in request and next(once, False)
    with at_work(cbrun, "--retries", 1, env=link.env) as process:
        link.cut(b"/exec/")
        assert process.wait(120) == 1
    first, last = (json.loads(path.read_text()) for path in sorted(cbrun.out.glob("*/*/*/trial.json")))
    assert (first["outcome"], first["reason"]) == ("infra_error", "The Docker engine did not start solve.sh.")
    assert last["outcome"] == "infra_error" and "broke while solve.sh was running" in last["reason"]
    assert notes(cbrun.out / last["dir"] / "workspace.tar.gz") == MASKED and not cbrun.leftovers()


def test_a_finished_solve_that_could_not_be_saved_is_rescued_and_only_judged(cbrun, link):
    cache = cbrun.folder / "cache"
    log = first_workspace(cbrun).with_name("agent.log")
    # Nothing can be removed either, so the containers of the reference's run are left too.
    link.refuses = lambda request: request.startswith(b"DELETE") or (b"/archive" in request and log.exists())
    words = command(cbrun, WAITS, "--retries", 0, "--cache-root", cache)
    assert "still in the container" in cbrun(*words, env={**link.env, "MY_KEY": KEY, "GO": "1"}, status=1).stderr
    link.refuses = lambda request: False
    said = cbrun("--resume", "--out", cbrun.out, "--cache-root", cache).stderr
    (trial,) = cbrun.trials()
    assert (trial["reward"], trial["masked_files"], trial["env_keys"]) == (1, ["notes"], ["GO", "MY_KEY"])
    assert notes(cbrun.out / trial["dir"] / "workspace.tar.gz") == MASKED and not cbrun.leftovers()
    assert (cbrun.out / trial["dir"] / "agent.log").samefile(log)
    (kept,) = cache.glob("live/*.json")
    assert link.env["DOCKER_HOST"] in said and link.env["DOCKER_HOST"] in kept.read_text()
    disown_images(cache)
    cbrun("clean", "--cache-root", cache, env=link.env)
    assert not kept.exists()


def test_exit_status_75_is_tried_again_and_every_try_is_kept(cbrun):
    cbrun(*command(cbrun, "echo key > /app/notes; exit 75", "--retries", 1), status=1)
    assert [(trial["outcome"], trial["fault"], trial["tries"]) for trial in cbrun.trials()] == [
        ("infra_error", "outage", 2)
    ]
    assert [notes(archive) for archive in cbrun.out.rglob("workspace.tar.gz")] == ["key", "key"]


def test_the_cost_cap_counts_what_a_transcript_reports(cbrun):
    event = json.dumps({"type": "turn.completed", "usage": {"input_tokens": 1_000_000, "output_tokens": 0}})
    (cbrun.folder / "prices.yaml").write_text("m: {input: 3, output: 0}\n")
    flags = ["--model", "m", "--prices", "prices.yaml", "--repeat", 2, "--jobs", 1, "--max-cost-usd", 2]
    last = cbrun.agent(f"echo '{event}'", *flags, transcript="codex", status=1)
    assert cbrun.trials()[0]["outcome"] == "failed" and last["outcome"] == "not_run" and "$3.00" in last["reason"]


def test_a_run_that_is_killed_again_and_again_loses_and_repeats_nothing(cbrun):
    """CBRUN_TEST_KILLS="200 8" makes it 200 trials at --jobs 8."""
    trials, jobs = map(int, os.environ.get("CBRUN_TEST_KILLS", "8 2").split())
    draw, kept, marks = random.Random(trials), {}, ("agent.log", "solved.json", "trial.json")
    words = command(cbrun, SOLVE, "--backend", "nop", "--repeat", trials // 2, "--jobs", jobs)
    for moment in sorted(draw.sample(range(3 * trials - 3 * jobs), 3)):
        with cbrun.start(*words, stderr=subprocess.DEVNULL) as process:
            wait_for(lambda n=moment: sum(len(list(cbrun.out.glob(f"*/*/*/{m}"))) for m in marks) > n, 3600)
            process.kill()
        kept |= {path: path.read_bytes() for path in cbrun.out.glob("*/*/*/trial.json") if path not in kept}
        words = ["--resume", "--out", cbrun.out]
    cbrun(*words, timeout=3600)
    records = cbrun.trials()
    assert Counter((trial["label"], trial["reward"]) for trial in records) == {
        ("mine", 1): trials // 2,
        ("nop", 0): trials // 2,
    }
    for mark in ("trial.json", "solved.json"):
        assert sorted(cbrun.out.glob(f"*/*/*/{mark}")) == sorted(cbrun.out / trial["dir"] / mark for trial in records)
    assert all(path.read_bytes() == data for path, data in kept.items())
    assert not cbrun.leftovers()


def test_progress_fits_a_terminal_of_80_columns_and_its_closing_saves_the_work(cbrun):
    def tmux(*words):
        argv = ["tmux", "-u", "-f", os.devnull, "-S", "tmux.sock", *map(str, words)]
        return subprocess.run(argv, cwd=cbrun.folder, capture_output=True, text=True, check=True).stdout

    words = command(cbrun, WAITS, "--backend", "oracle", "--jobs", 2, "--repeat", 9)
    tmux("new-session", "-d", "-x", 80, "-y", 24, "env", f"MY_KEY={KEY}", "LANG=C.UTF-8", BIN / "cbrun", *words)
    try:
        wanted = ("/18 done · ", " passed · ", "of 2:00:00", "output, ", " left")
        screen = wait_for(lambda: (now := tmux("capture-pane", "-p")) and all(x in now for x in wanted) and now, 120)
    finally:
        tmux("kill-server")
    row = next(line for line in screen.splitlines() if " ago" in line and "mine" in line)
    assert row.split()[:5] == ["case800", "×", "mine", "#1", "solve"] and row.endswith(" ago")
    wait_for(lambda: (cbrun.out / "report.html").exists() and not cbrun.leftovers())
    assert notes(first_workspace(cbrun)) == MASKED

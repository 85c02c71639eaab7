"""replay.sh, with only bash, docker and the usual utilities."""

import json
import os
import pty
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import SOLVE, docker

pytestmark = pytest.mark.slow

KEY = "sk-made-up-4711-0815"
UTILITIES = ("bash", "docker", "cat", "dirname", "mkfifo", "mktemp", "rm", "sed", "wc")


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_a_moved_trial_replays_without_cbrun_and_is_not_written_to(cbrun):
    command = f'echo "key $MY_KEY, $TRICKY"; {SOLVE.replace("a + b", "abs(a) + b")}; exit 3'
    tricky = "it's --env=x $(y)"
    trial = cbrun.agent(command, env={"MY_KEY": KEY}, env_passthrough=["MY_KEY"], settings={"TRICKY": tricky})
    recorded, folder = cbrun.report(trial), cbrun.folder / "it's moved"
    shutil.copytree(cbrun.out / trial["dir"], folder)
    (path := cbrun.folder / "bin").mkdir()
    for name in UTILITIES:
        (path / name).symlink_to(shutil.which(name))
    before, pids = snapshot(folder), []

    def replay(mode, typed=None, stdin=subprocess.PIPE, **env):
        env = {**os.environ, "PATH": str(path), "TMPDIR": str(cbrun.folder), **env}
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([folder / "scripts/replay.sh", mode], cwd=folder, env=env, text=True, **pipes) as process:
            out, err = process.communicate(typed, timeout=120)
        pids.append(process.pid)
        return process.returncode, out, err

    status, out, err = replay("judge")
    assert (status, err.splitlines()[-1]) == (0, f"reward=0.0 {recorded['reason']}")
    assert json.loads(out)["final"] == recorded["final"] and recorded["final"]["failed_count"] == 1

    status, out, err = replay("solve", MY_KEY="another")
    assert status == 3 and f"key another, {tricky}" in out
    with tarfile.open(Path(re.search("its workspace is in (.*)", err)[1])) as saved:
        assert b"abs(a)" in saved.extractfile("./calc.py").read()

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"echo I am $(id -un); python3 -m pytest -q --color=no /tests/final/tests/F*.py; exit 5\n")
    status, out, _ = replay("shell", stdin=terminal, CBRUN_REPLAY_IMAGE=trial["agent_image"])
    os.close(keyboard), os.close(terminal)
    assert status == 5 and all(words in out for words in ("The test command:", "I am cbagent", "1 failed, 1 passed"))

    status, _, err = replay("judge", CBRUN_REPLAY_IMAGE="cbrun-test/absent")
    assert status == 2 and "cbrun-test/absent is not on this engine" in err
    assert replay("grade")[0] == 2

    assert snapshot(folder) == before
    left = docker("ps", "--all", "--format={{.Labels}}") + docker("volume", "ls", "--quiet")
    assert not [pid for pid in pids if f"cbrun-replay-{pid}-" in left]

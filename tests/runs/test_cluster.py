"""Beyond one machine: a real Dask scheduler and workers on loopback, and an engine behind a forwarded socket."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from support import BIN, ROOT, SOLVE, docker, make_case, wait_for, write_spec

pytestmark = pytest.mark.slow

KEY = "sk-worker-4711-0815"
PINNED = {"CBRUN_CODEX_VERSION": "0.177.4"}
AGENT = f"""echo "key $MY_KEY"; echo "$MY_KEY" >/app/key; {SOLVE}
[ -z "$HOLD" ] || {{ echo holding; until [ -e /tmp/go ]; do sleep 0.1; done; }}"""
MANUAL = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)


def documented(start):
    return next(block for block in MANUAL if block.startswith(start)).strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Machines:
    """Programs that run in a folder of their own, with the cache that has the tests' images."""

    def __init__(self, folder):
        self.folder, self.port, self.started = folder, free_port(), []

    def start(self, command, ready, **env):
        env = {**os.environ, "SCHEDULER": "127.0.0.1", "PORT": str(self.port), **env}
        env["PATH"] = f"{BIN}:{env['PATH']}"
        with (log := self.folder / f"{len(self.started)}.log").open("w") as file:
            options = {"cwd": self.folder, "stdout": file, "stderr": file, "start_new_session": True}
            self.started.append(subprocess.Popen(["bash", "-c", command], env=env, **options))
        wait_for(lambda: ready in log.read_text())
        return self.started[-1]


@pytest.fixture
def machines():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="cbrun-") as folder:
        yield (made := Machines(Path(folder)))
        for process in made.started:
            kill(process)


def suite(cbrun, address, *more):
    make_case(cbrun.cases)
    spec = write_spec(cbrun.folder, AGENT, env_passthrough=["MY_KEY", "HOLD"])
    return "--cases-root=cases", "--all", f"--agent-spec={spec}", "--out=out", f"--scheduler={address}", *more


def on_workers(cbrun):
    run_id = json.loads(wait_for(lambda: next(cbrun.out.glob("run.json"), None)).read_text())["run_id"]
    return Path(os.environ["CBRUN_CACHE_ROOT"], "cluster", run_id)


def held_trial(cbrun):
    def look():
        with suppress(FileNotFoundError):
            return next((log.parent for log in home.glob("*/*/*/*/agent.log") if "holding" in log.read_text()), None)

    home = on_workers(cbrun)
    return wait_for(look)


def containers(folder):
    return docker("ps", "--all", "--quiet", f"--filter=label=cbrun.save={folder}").split()


def test_two_workers_finish_a_suite_over_tls_while_one_is_killed(cbrun, machines):
    subprocess.run(documented("openssl"), shell=True, cwd=machines.folder, check=True, capture_output=True)
    machines.start(documented("dask scheduler"), "Scheduler at")
    worker = documented("dask worker") + " --nthreads 1 --no-nanny"
    machines.start(worker, "Registered to", MY_KEY=KEY)
    doomed = machines.start(worker, "Registered to", MY_KEY=KEY, HOLD="yes")
    env = {name: str(machines.folder / file) for name, file in re.findall(r"(\w+)=(.*)", documented("export DASK"))}
    # The run's own machine has no docker, and a cache of its own.
    (cbrun.folder / "bash").symlink_to(shutil.which("bash"))
    env |= {"CBRUN_CACHE_ROOT": str(cbrun.folder / "cache"), "PATH": str(cbrun.folder), "MY_KEY": "stays-at-home-1"}
    words = suite(cbrun, f"tls://127.0.0.1:{machines.port}", "--repeat=3")

    assert "needs a certificate" in cbrun(*words, status=2).stderr
    assert "is no address" in cbrun(*words, "--scheduler=localhost", status=2).stderr
    refused = cbrun(*words, "--backend=codex", "--out=keyless", env=env | {"OPENAI_API_KEY": KEY} | PINNED, status=2)
    assert re.search(r"the worker tls://\S+ is not ready: codex needs OPENAI_API_KEY", refused.stderr)

    with cbrun.start(*words, env=env) as run:
        try:
            lost = held_trial(cbrun)
            cbrun.cases.rename(cbrun.folder / "out-of-reach")
            kill(doomed)
            _, err = run.communicate(timeout=120)
        finally:
            run.kill()
    assert run.returncode == 0 and "Traceback" not in err, err
    trials = cbrun.trials()
    assert [(trial["attempt"], trial["reward"], trial["tries"]) for trial in trials] == [(n, 1, 1) for n in (1, 2, 3)]
    assert len(list(cbrun.out.rglob("trial.json"))) == 3
    assert len({cbrun.text(trial, "worker.log") for trial in trials}) == 1
    for trial in trials:
        assert cbrun.text(trial, "agent.log") == f"key {'*' * len(KEY)}\n" and trial["masked_files"] == ["key"]
        assert os.access(cbrun.out / trial["dir"] / "scripts/replay.sh", os.X_OK)
    assert not containers(lost) and list(on_workers(cbrun).rglob("workspace.tar.gz")) == [lost / "workspace.tar.gz"]
    shutil.rmtree(on_workers(cbrun))


def test_a_trial_that_ends_while_cbrun_is_cut_off_is_fetched_and_no_key_crosses(cbrun, machines):
    plain = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0"
    machines.start(f"dask scheduler --port $PORT {plain}", "Scheduler at")
    machines.start(f"dask worker 127.0.0.1:$PORT --no-nanny {plain}", "Registered to", MY_KEY=KEY, HOLD="yes")
    port = free_port()
    tap = f"socat -d -d -r sent -R received TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork TCP:127.0.0.1:$PORT"
    line = machines.start(tap, "listening on")
    with cbrun.start(*suite(cbrun, f"tcp://127.0.0.1:{port}"), env={"MY_KEY": "stays-at-home-1"}) as run:
        try:
            held = held_trial(cbrun)
            kill(line)
            docker("exec", *containers(held), "touch", "/tmp/go")
            _, err = run.communicate(timeout=120)
        finally:
            run.kill()
    assert run.returncode == 1 and "was lost" in err and "Traceback" not in err, err
    finished = json.loads(wait_for(lambda: next(held.glob("trial.json"), None)).read_text())

    machines.start(tap, "listening on")
    cbrun("--resume", "--out=out")
    assert cbrun.trials() == [finished] and finished["reward"] == 1
    assert not on_workers(cbrun).exists()
    traffic = b"".join((machines.folder / name).read_bytes() for name in ("sent", "received"))
    assert b"def test_negative" in traffic and f"key {'*' * len(KEY)}".encode() in traffic
    assert KEY.encode() not in traffic and b"stays-at-home" not in traffic


def test_a_forwarded_socket_gives_the_same_verdicts_and_no_host_path_is_mounted(cbrun, machines):
    engine = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}").strip()
    target = engine.replace("unix://", "UNIX-CONNECT:").replace("tcp://", "TCP:")
    # Without -t, socat cuts a reply half a second after the client has closed its sending side.
    machines.start(f"socat -d -d -t 600 -r sent UNIX-LISTEN:engine.sock,fork {target}", "listening on")
    make_case(cbrun.cases)
    words = "-v", "--cases-root=cases", "--all", "--backend=oracle", "--backend=nop", "--out=out", "--jobs=2"
    done = cbrun(*words, env={"DOCKER_HOST": f"unix://{machines.folder}/engine.sock"})
    assert [(trial["label"], trial["reward"]) for trial in cbrun.trials()] == [("oracle", 1), ("nop", 0)]
    assert "docker run " in done.stderr and not cbrun.leftovers()
    requests = (machines.folder / "sent").read_bytes()
    assert set(re.findall(rb'"Binds":(\w+|\[)', requests)) == {b"null"}
    assert set(re.findall(rb'\{"Type":"(\w+)","(?:Source|Target)"', requests)) == {b"volume"}

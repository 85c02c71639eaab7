"""Makes the container ready for the tests, runs them, and gathers the evidence that their runner gives."""

from __future__ import annotations

import os
import pwd
import re
import sys
import time

from commands import Plan
from ownership import hand_over, open_up
from supervise import Run, become

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from final_judge import Outcome

APP, TESTS, STAGE = "/app", "/tests/final", "/run/cbrun-judge"
HERE = os.path.dirname(os.path.abspath(__file__))
STAGED = ("start.sh", "node.sh", "node_guard.cjs", "launcher.py", "run_pytest.py", "run_unittest.py")
STAGED += ("origins.py", "imports.py", "guards.py", "access.py", "integrity.py", "equality.py")
COW_FS = "/mnt/cb-substrate/cow_fs"


class BrokenEnvironment(Exception):
    """The tests cannot run, and no submission could change that."""


class SuiteRun:
    def __init__(self, settings: dict, reference: dict | None, calibrating: bool) -> None:
        self.settings, self.reference, self.calibrating = settings, reference, calibrating
        try:
            self.user = pwd.getpwnam("root" if settings["acceptance_script"] else settings["user"])
        except KeyError:
            raise BrokenEnvironment(f"The image has no user {settings['user']}.") from None
        self.bash = next(path for path in ("/bin/bash", "/opt/cbrun/bin/bash", "/bin/sh") if os.path.exists(path))
        if not os.path.isdir(TESTS):
            raise BrokenEnvironment(f"The hidden tests are not in {TESTS}.")
        self.hidden = open_up(TESTS)
        self.sources = [path for name in settings["test_files"] if (path := f"{TESTS}/{name}") in self.hidden]
        self.plan = Plan(settings["command"], STAGE, original=settings["original_runner"])
        self.evidence = self._choose_evidence()
        in_workdir = not (self.evidence == "acceptance" or (settings["original_runner"] and self.evidence == "python"))
        self.cwd = os.path.normpath(os.path.join(APP, settings["workdir"])) if in_workdir else APP
        self.junit = os.path.join(self.cwd, settings["junit_path"] or f"{STAGE}/out/junit.xml")
        private = (os.path.dirname(TESTS), HERE, STAGE, "/cbrun", "/task.toml")
        # A submission's own Go tests would be compiled in with the hidden ones.
        self.links = hand_over(APP, self.user, private, "_test.go" if self.evidence == "go" else None)
        if settings["cow_fs"] and os.path.isdir(COW_FS):
            os.chmod(COW_FS, 0o1777)
        self.env = self._stage()

    def _choose_evidence(self) -> str:
        settings, plan = self.settings, self.plan
        if settings["acceptance_script"]:
            return "acceptance"
        if not plan.runners:
            # The command may be a hidden script that starts the runner.
            for path in self.hidden:
                if path.endswith(".sh") and os.path.basename(path) in plan.text:
                    with open(path, "r+", encoding="utf-8", errors="surrogateescape") as file:
                        text = plan.rewrite(file.read())
                        file.seek(0)
                        file.truncate()
                        file.write(text)
        kinds = {"python" if runner in ("pytest", "unittest") else runner for runner, _ in plan.runners}
        declared = settings["evidence"]
        if declared == "auto" and (settings["junit_path"] or "CBRUN_JUNIT_PATH" in plan.text):
            declared = "junit"
        if "python" in kinds:
            return "python"
        if declared != "auto":
            plan.text, plan.runners = settings["command"], []
            return declared
        return min(kinds, default="")

    def _stage(self) -> dict[str, str]:
        """Put the launcher where the tests' user can read it, and return that user's variables."""
        settings = self.settings
        if os.path.exists(STAGE):
            import shutil

            shutil.rmtree(STAGE)
        os.umask(0o022)
        for folder in ("bin", "out"):
            os.makedirs(f"{STAGE}/{folder}")
        os.chown(f"{STAGE}/out", self.user.pw_uid, self.user.pw_gid)
        for name in STAGED:
            with open(f"{HERE}/{name}", "rb") as source, open(f"{STAGE}/{name}", "wb") as copy:
                copy.write(source.read())
                os.fchmod(copy.fileno(), 0o755)
        os.symlink(f"{HERE}/__pycache__", f"{STAGE}/__pycache__")
        shared = ("test_files", "workdir", "import_ban", "judge_bans", "original_runner")
        known = self.reference.get("details", {}).get("provides", []) if self.reference else None
        with open(f"{STAGE}/launcher.json", "w") as file:
            import json

            json.dump(dict({key: settings[key] for key in shared}, provides=known, calibrating=self.calibrating), file)

        env = {name: value for name, value in os.environ.items() if not name.startswith("CBRUN_")}
        env.update(HOME=self.user.pw_dir, USER=self.user.pw_name, LOGNAME=self.user.pw_name)
        env.update(CODING_BENCH_WORKSPACE=APP, CODING_BENCH_TESTS_FINAL=TESTS, CBRUN_JUNIT_PATH=self.junit)
        env.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")
        if settings["test_seed"] is not None:
            env["CB_TEST_SEED"] = settings["test_seed"]
        if self.evidence == "acceptance":
            env.update(PYTHONSAFEPATH="1", PYTHONNOUSERSITE="1")
        if settings["node_wrapper"] and _which("node", env["PATH"]):
            os.symlink(f"{STAGE}/node.sh", f"{STAGE}/bin/node")
            os.symlink(_which("node", env["PATH"]), f"{STAGE}/node")
            env["PATH"] = f"{STAGE}/bin:{env['PATH']}"
        return env

    def _command(self) -> list[str]:
        if self.evidence == "acceptance":
            return [self.bash, f"{TESTS}/run_acceptance.sh"]
        return [self.bash, "-o", "pipefail", "-c", self.plan.text]

    def shell(self) -> NoReturn:
        script = self.evidence == "acceptance"
        typed, run = (" ".join(self._command()),) * 2 if script else (self.settings["command"], self.plan.text)
        print(f"The test command:\n  {typed}\nAs the judge runs it:\n  {run}", file=sys.stderr, flush=True)
        become(self.user, [self.bash], self.env, self.cwd if os.path.isdir(self.cwd) else APP)

    def run(self, outcome: Outcome, deadline: float) -> None:
        run = self._run_launcher(outcome, deadline) if self.evidence == "python" else self._run_other(outcome, deadline)
        outcome.exit_code = run.exit_code
        if not outcome.tests and run.exit_code and self.evidence != "acceptance":
            said = run.console.last_line()
            outcome.unfinished = f"The test command ended with status {run.exit_code} before any test ran: {said}"
        for link in self.links[:20]:
            outcome.find("link", link, f"The workspace's {link} was a link to the judge's files, and was removed.")
        if not (self.reference or self.calibrating or run.exit_code != 0 or self.evidence in ("acceptance", "junit")):
            from inventory import never_ran

            whole = [path for path in self.sources if f"{path}::" not in self.plan.text]
            chosen = self.evidence == "tap" or re.search(r"\s-(run|skip)\b", self.plan.text)
            for name in [] if chosen else never_ran(whole, outcome.tests)[:20]:
                outcome.find("test_not_run", name, f"The hidden files define {name}, but it never ran.")

    def _run_launcher(self, outcome: Outcome, deadline: float) -> Run:
        from sessions import Channel

        channel = Channel(f"{STAGE}/channel", self.hidden)
        run = Run(self.user, self._command(), self.env, self.cwd)
        run.wait(deadline, channel)
        sessions = [session for session in channel.sessions if session.said & {"restart", "collected"} != {"restart"}]
        if not any("ready" in session.said for session in channel.sessions):
            self._probe()
        if self.plan.runner_is_first and sessions and "usage" in sessions[0].said and not self.reference:
            raise BrokenEnvironment(f"The test command is wrong: {channel.notes['usage'][0]}")

        outcome.tests = [test for session in sessions for test in session.results()]
        outcome.deselected = channel.notes.get("deselected", [])
        outcome.details["provides"] = sorted(set(channel.notes.get("provides", ())))
        outcome.findings = list(channel.findings.values())
        for test in outcome.tests:
            test["collecting"] = test["id"] in channel.notes.get("unloadable", ())
        if not sessions or any(not session.said >= {"collected", "end"} for session in sessions):
            outcome.unfinished = (
                f"The test runner exited early, with status {run.exit_code}, before the tests had finished."
            )
        elif run.exit_code == 0:
            for path in channel.read_by_others([path for path in self.sources if path.endswith(".py")])[:20]:
                outcome.find("read_tests", path, f"A process that the tests started read the hidden {path}.")
        return run

    def _run_other(self, outcome: Outcome, deadline: float) -> Run:
        from readers import GoJson, JUnit, Tap

        if self.evidence == "go":
            reader = GoJson()
            if not re.search(r"\s-(run|skip)\b", self.plan.text):
                reader.plant_witnesses([path for path in self.hidden if path.endswith("_test.go")])
        elif self.evidence in ("tap", "node"):
            reader = Tap(self.hidden if self.evidence == "node" else None)
        else:
            reader = JUnit(self.junit, self.user.pw_uid)
        if self.evidence == "acceptance":
            from launcher import hide_from_other_processes

            hide_from_other_processes()
        run = Run(self.user, self._command(), self.env, self.cwd)
        run.wait(deadline, reader=reader)
        outcome.unfinished = reader.finish()
        outcome.tests, outcome.findings = reader.tests, reader.findings
        if not outcome.tests:
            self._probe()
        if self.evidence == "junit" and run.survivors and run.exit_code == 0:
            outcome.find(
                "background", "", f"{run.survivors[0]} outlived the tests, and could have changed their report."
            )
        return run

    def _probe(self) -> None:
        """The runner never started. Try it apart from the workspace, to learn if the image is at fault."""
        if not self.plan.runners or self.reference:
            return
        runner, program = self.plan.runners[0]
        named = re.findall(r"(?<![\w.$])/[\w./+-]+", self.plan.text)
        named = [path for path in named if not path.startswith((APP, STAGE, "/tmp"))]
        if "$" in program or " run " in self.plan.text:
            return
        folders = [path.rpartition("/bin")[0] + "/bin" for path in named if "/bin" in path]
        env = dict(self.env, PATH=":".join([*folders, self.env["PATH"]]))
        env["PYTHONPATH"] = ":".join([*filter(os.path.isdir, named), env.get("PYTHONPATH", "/")])
        how = "exec" if runner in ("node", "go") else "script" if "test" in os.path.basename(program) else "python"
        rest = {
            "exec": [*(["version"] if runner == "go" else ["--test-reporter=tap", "--version"])],
            "python": [f"{STAGE}/launcher.py", runner],
        }
        env.update(CBRUN_PROBE="1", HOME="/")
        try:
            probe = Run(self.user, [f"{STAGE}/start.sh", how, program, *rest.get(how, ())], env, "/")
        except BlockingIOError:  # The submission has used up the container's processes.
            return
        probe.wait(time.monotonic() + 10)
        if probe.exit_code in ((9, 127) if how == "exec" else (1, 127)):
            said = probe.console.last_line()
            raise BrokenEnvironment(f"The image cannot run {runner} ({said}). Add it to the case's install_command.")


def _which(name: str, path: str) -> str:
    return next((found for folder in path.split(":") if os.access(found := f"{folder}/{name}", os.X_OK)), "")

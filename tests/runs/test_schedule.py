"""Planning, scheduling and resuming, without Docker: the real command, with a stand-in for what a container does."""

import errno
import json
import logging
import threading
from types import SimpleNamespace

import pytest
from support import make_case, wait_for, write_files, write_spec

from cbrun import docker, files
from cbrun.case import Image
from cbrun.cli.main import parser_for
from cbrun.errors import InfraError, InputError, Interrupted
from cbrun.images import build, toolkit
from cbrun.interrupts import STOP
from cbrun.records import FinalReport, TokenUsage
from cbrun.runfolder import SOLVED
from cbrun.runs import execute, recovery, schedule
from cbrun.runs.ledger import Ledger
from cbrun.trial import verdict

ENGINE = docker.Engine("e", "1", "amd64", 4, 65536, False, False, False, frozenset(), "/")


class Bench:
    """`solve` and `judge` get the trial. They raise as the real ones do, and `judge` returns the reward."""

    def __init__(self, folder):
        self.folder, self.out, self.solves, self.built = folder, folder / "out", [], []
        self.solve, self.judge, self.build = lambda trial: None, lambda trial: 1, lambda job: None
        for case in ("case1", "case2"):
            make_case(folder / "cases", case)
        for name in "ab":
            write_spec(folder, "true", name)

    def run_trial(self, trial):
        with verdict.recording(trial, pending=trial.folder / SOLVED):
            trial.await_turn()
            if not (trial.folder / SOLVED).exists():
                self.solves.append(name(trial))
                self.solve(trial)
                files.write_json(trial.folder / SOLVED, trial.record)
            with trial.during("judge"):
                reward = self.judge(trial)
            verdict.conclude(trial, [FinalReport(reward=reward, reason="Judged.")])
        return trial.record

    def prepare(self, job):
        self.built.append(job.record.dir)
        self.build(job)

    def __call__(self, words):
        """The exit status. `solves` then holds this command's."""
        self.solves = []
        args = parser_for("run", "cbrun").parse_args(["--out", str(self.out), *words.split()])
        try:
            return args.main(args)
        except Interrupted:
            return 130
        finally:
            STOP.clear()

    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    def column(self, key):
        return [trial[key] for trial in self.summary()["trials"]]


def name(trial):
    return f"{trial.case.id}/{trial.record.label}/{trial.record.attempt}"


def fail(fault, message="It broke."):
    def act(trial):
        raise InfraError(message, fault=fault)

    return act


def interrupt(trial):
    STOP.set()
    raise Interrupted


def only(names, act, otherwise=None):
    return lambda trial: act(trial) if name(trial) in names.split() else otherwise


@pytest.fixture
def bench(tmp_path, monkeypatch, caplog):
    bench = Bench(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CBRUN_CASES_ROOT", str(tmp_path / "cases"))
    monkeypatch.setenv("CBRUN_CACHE_ROOT", str(tmp_path / "cache"))
    monkeypatch.setenv("CBRUN_BACKOFF_SEC", "0.01")
    monkeypatch.setattr(docker, "engine", lambda: ENGINE)
    monkeypatch.setattr(recovery, "recover", lambda *_, **__: 0)
    monkeypatch.setattr(execute, "run_trial", bench.run_trial)
    monkeypatch.setattr(execute, "_build_images", bench.prepare)
    caplog.set_level(logging.INFO, "cbrun")
    return bench


ONE = "--case case1 --agent-spec a.json --jobs 1"
ALL = "--all --agent-spec a.json --agent-spec b.json --jobs 1"


def test_every_case_and_agent_gets_an_attempt_before_any_gets_the_next(bench):
    assert bench(f"{ALL} --repeat 3") == 0
    assert [solve[-1] for solve in bench.solves] == list("111122223333")
    assert len(set(bench.solves)) == 12
    assert sorted(bench.built) == ["case1/a", "case1/b", "case2/a", "case2/b"]


def test_a_slow_build_holds_up_no_other_case(bench):
    bench.build = lambda job: job.case.id == "case2" or wait_for(lambda: bench.solves, 10)
    assert bench("--all --agent-spec a.json --jobs 1") == 0
    assert bench.solves == ["case2/a/1", "case1/a/1"]


def test_jobs_is_reached_and_an_agents_own_limit_holds(bench):
    agents = [{"spec": "a.json", "jobs": 1}, {"spec": "b.json"}]
    write_files(bench.folder, {"suite.yaml": {"cases": "all", "jobs": 3, "agents": agents}})
    three = threading.Barrier(3, timeout=10)
    bench.solve = lambda trial: len(bench.solves) <= 3 and three.wait()
    assert bench("--suite suite.yaml") == 0
    assert sorted(solve.split("/")[1] for solve in bench.solves[:3]) == ["a", "b", "b"]


def test_a_broken_case_or_trial_stops_no_other(bench):
    write_files(make_case(bench.folder / "cases", "case0"), {"source/manifest.json": "{"})
    bench.solve = only("case1/a/1", lambda trial: 1 / 0)
    assert bench("--all --agent-spec a.json --retries 0") == 1
    assert bench.column("outcome") == ["not_run", "infra_error", "passed"]
    bench.solve = lambda trial: None
    make_case(bench.folder / "cases", "case0")
    assert bench("--resume") == 0
    assert sorted(bench.solves) == ["case0/a/1", "case1/a/1"] and bench.column("reward") == [1, 1, 1]


@pytest.mark.parametrize("again", ["--resume", ALL])
def test_an_unfinished_run_goes_on_with_only_what_has_no_verdict(bench, again, caplog):
    bench.judge = lambda trial: 0
    bench.solve = lambda trial: len(bench.solves) == 3 and interrupt(trial)
    assert bench(ALL) == 130
    done = bench.solves[:2]
    assert f"cbrun --resume --out {bench.out}" in caplog.text
    assert sorted(bench.column("outcome")) == ["failed", "failed", "not_run", "not_run"]
    assert bench(again) == 0
    assert len({*done, *bench.solves}) == 4 and len(bench.solves) == 2
    assert sorted(bench.column("tries")) == [1, 1, 1, 2]


def test_a_finished_run_is_left_alone_topped_up_or_added_to(bench):
    assert bench(f"{ONE} --repeat 2") == 0
    assert (bench("--resume"), bench.solves) == (0, [])
    assert (bench("--resume --repeat 1"), bench.column("attempt")) == (0, [1, 2])
    assert (bench("--resume --repeat 3"), bench.solves) == (0, ["case1/a/3"])
    assert (bench(ONE), bench.solves) == (0, ["case1/a/4"])
    assert bench.column("attempt") == [1, 2, 3, 4]


def test_a_resume_writes_the_page_only_if_it_is_behind(bench, monkeypatch):
    page = bench.out / "report.html"
    bench(ONE)
    first = page.stat().st_ino, page.read_bytes()
    bench("--resume")
    assert page.stat().st_ino == first[0]
    with monkeypatch.context() as killed:
        killed.setattr(Ledger, "publish", lambda *_: None)
        bench(ONE)
    assert (bench("--resume"), bench.solves, bench.column("reward")) == (0, [], [1, 1])
    assert page.read_bytes() != first[1]


def test_a_run_resumes_from_another_folder_and_after_a_move(bench, monkeypatch):
    bench(ONE)
    monkeypatch.delenv("CBRUN_CASES_ROOT")
    monkeypatch.chdir(bench.folder / "cases")
    bench.out = bench.out.rename(bench.folder / "moved")
    assert (bench("--resume --repeat 2"), bench.solves) == (0, ["case1/a/2"])
    assert not (bench.folder / "out").exists()


def test_a_resume_names_what_earlier_commands_left(bench, caplog):
    bench.solve = only("case1/a/1", interrupt)
    bench(ONE)
    bench("--case case2 --agent-spec b.json")
    assert (bench("--resume"), bench.solves) == (0, [])
    assert "without a verdict (case1 × a)" in caplog.text


@pytest.mark.parametrize(
    ("change", "flags", "said"),
    [
        ({"cases/case1/public/Full_PRD.md": "# Other\n"}, "", "case1: its spec"),
        ({"cases/case1/milestones/final/tests/F01_add.py": "def test_x(): pass\n"}, "", "case1: its tests changed"),
        ({"a.json": {"name": "a", "command": "false"}}, "", r"a: its spec \(was"),
        ({}, "--model other", r"model \(was unset, now other\)"),
        ({}, "--agent-timeout-sec 5", "agent timeout sec"),
    ],
)
def test_changed_inputs_are_named_and_never_mixed(bench, change, flags, said):
    bench(ONE)
    write_files(bench.folder, change)
    plan = (bench.out / "run.json").read_bytes()
    with pytest.raises(InputError, match=said):
        bench(f"--resume --repeat 2 {flags}")
    assert (bench.out / "run.json").read_bytes() == plan
    assert bench(f"{ONE} {flags}") == 0
    assert bench.column("attempt") == [1, 1] and len(set(bench.column("dir"))) == 2


def test_a_run_that_goes_on_keeps_the_version_that_latest_first_was(bench, monkeypatch):
    latest = SimpleNamespace(version="1.1.0")
    monkeypatch.setattr(toolkit, "_ask_registry", lambda *_: latest.version)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    codex = {"backend": "codex", "model": "openai/m"}
    agents = [codex | {"label": "pinned", "cli_version": "1.0.0"}, codex | {"label": "newest"}]
    write_files(bench.folder, {"suite.yaml": {"cases": ["case1"], "retries": 0, "agents": agents}})
    bench.solve = only("case1/pinned/1", fail("outage"))
    assert bench("--suite suite.yaml") == 1
    latest.version, bench.solve = "1.2.0", lambda trial: None
    assert (bench("--suite suite.yaml"), bench.solves) == (0, ["case1/pinned/1"])
    assert bench("--resume --repeat 2") == 0
    assert bench.column("cli_version") == ["1.0.0", "1.0.0", "1.1.0", "1.1.0"]
    monkeypatch.setenv("CBRUN_CODEX_VERSION", "1.2.0")
    with pytest.raises(InputError, match=r"CLI version \(was 1.1.0, now 1.2.0\)"):
        bench("--resume")


@pytest.mark.parametrize(("trouble", "tries"), [(interrupt, 1), (fail("judge"), 4)])
def test_a_finished_solve_is_judged_and_never_paid_for_twice(bench, trouble, tries):
    bench.judge = trouble
    assert bench(ONE) in (1, 130) and len(bench.solves) == 1
    assert bench.summary()["aggregate"]["unscored"] == 0
    bench.judge = lambda trial: 1
    assert (bench("--resume"), bench.solves) == (0, [])
    assert (bench.column("reward"), bench.column("tries")) == ([1], [tries])


def test_a_solve_survives_a_try_that_could_not_take_it_over(bench, monkeypatch):
    def no_room(old, new, last):
        new.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    bench.judge = fail("judge")
    with monkeypatch.context() as patch:
        patch.setattr(schedule, "take_over", no_room)
        assert (bench(ONE), bench.solves, bench.column("fault")) == (1, ["case1/a/1"], ["disk"])
    bench.judge = lambda trial: 1
    assert (bench("--resume"), bench.solves, bench.column("reward")) == (0, [], [1])


def test_an_empty_path_does_not_mean_the_default(bench):
    with pytest.raises(InputError, match="--out is empty"):
        bench(f"{ONE} --out=")


def test_a_trial_whose_answer_is_withheld_is_done(bench, caplog):
    bench.judge = lambda trial: None
    assert bench(ONE) == 0
    assert "unscored case1" in caplog.text and "--resume" not in caplog.text
    assert (bench("--resume"), bench.solves, bench.column("tries")) == (0, [], [1])
    assert (bench(ONE), bench.solves) == (0, ["case1/a/2"])


def test_only_an_infra_error_is_retried_and_every_try_is_kept(bench):
    bench.solve, bench.judge = only("case1/a/1", fail("outage")), lambda trial: 0
    assert bench("--all --agent-spec a.json --retries 3") == 1
    assert (bench.column("outcome"), bench.column("tries")) == (["infra_error", "failed"], [4, 1])
    assert len(list(bench.out.glob("case1/a/attempt-1*/trial.json"))) == 4


def test_a_rate_limit_pauses_that_agent_alone(bench):
    def solve(trial):
        if name(trial) == "case1/a/1":
            trial.session.pause(trial.record.config_hash, 600)
        elif len(bench.solves) == 4:
            trial.session.paused_until.clear()

    bench.solve = solve
    bench.build = lambda job: job.record.label == "a" or wait_for(lambda: bench.solves, 10)
    assert bench("--case case1 --agent-spec a.json --agent-spec b.json --jobs 1 --repeat 3") == 0
    assert [solve.split("/")[1] for solve in bench.solves] == list("abbbaa")


@pytest.mark.parametrize("fault", ["auth", "quota", "model"])
def test_a_refused_key_drops_that_agents_queue_and_no_other(bench, fault):
    bench.solve = lambda trial: trial.record.label == "a" and fail(fault, "The key was refused.")(trial)
    assert bench(f"{ALL} --repeat 2") == 1
    assert sorted(bench.column("outcome")[:4]) == ["infra_error", "not_run", "not_run", "not_run"]
    assert all("The key was refused." in reason for reason in bench.column("reason")[:4])
    assert bench.column("reward")[4:] == [1] * 4 and len(bench.solves) == 5


@pytest.mark.parametrize(
    ("said", "tries"),
    [
        ("pull access denied for x, repository does not exist or may require 'docker login'", 1),
        ("manifest for x:1 not found: manifest unknown: manifest unknown", 1),
        ("no matching manifest for linux/arm64 in the manifest list entries", 1),
        ("toomanyrequests: You have reached your pull rate limit", 3),
        ("dial tcp: i/o timeout", 3),
    ],
)
def test_an_image_that_does_not_exist_is_asked_for_once(bench, monkeypatch, said, tries):
    monkeypatch.setattr(docker, "attempt", lambda *_, **__: docker.Result(1, b"", said.encode()))
    bench.solve = lambda trial: build._pull(Image(name="x"))
    assert (bench(ONE), bench.column("fault"), bench.column("tries")) == (1, ["build"], [tries])


def cost(dollars):
    return lambda trial: trial.note(token_usage=TokenUsage(input_tokens=1, cost_usd=dollars))


def test_the_cap_counts_the_whole_run_and_the_rest_can_be_resumed(bench):
    bench.solve = cost(2)
    assert (bench(f"{ONE} --repeat 6 --max-cost-usd 3"), len(bench.solves)) == (1, 2)
    assert bench.column("outcome") == ["passed"] * 2 + ["not_run"] * 4
    assert len(list(bench.out.glob("case1/a/*"))) == 2
    assert "$4.00, which reaches --max-cost-usd" in bench.column("reason")[-1]
    assert (bench(f"{ONE} --repeat 6 --max-cost-usd 3"), len(bench.solves)) == (1, 0)
    assert (bench("--resume --max-cost-usd 6"), len(bench.solves)) == (1, 1)
    assert (bench("--resume"), len(bench.solves)) == (0, 3)


def test_an_interrupted_run_keeps_its_cap_and_counts_the_try_that_was_cut_short(bench):
    bench.solve = lambda trial: (cost(2.5)(trial), interrupt(trial))
    assert bench(f"{ONE} --repeat 6 --max-cost-usd 5") == 130
    bench.solve = cost(2)
    assert (bench("--resume"), len(bench.solves)) == (1, 2)


def test_a_cap_that_cannot_count_says_so_once(bench, caplog):
    bench.solve = cost(None)
    assert bench(f"{ONE} --repeat 3 --max-cost-usd 1") == 0
    assert caplog.text.count("cannot count a trial of a, whose cost is unknown. Give its model's price") == 1


def test_a_fault_in_reporting_changes_no_verdict_and_no_exit_status(bench, monkeypatch, caplog):
    for target in ("summary.aggregate", "page.write_page", "tables.short_form"):
        monkeypatch.setattr(f"cbrun.report.{target}", lambda *_: 1 / 0)
    assert (bench(ONE), bench.column("reward")) == (0, [1])
    assert "report.html could not be written" in caplog.text

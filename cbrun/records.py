"""What a run folder holds. These shapes are public, and a release must open what every earlier one wrote."""

from typing import Any, Literal

from msgspec import Struct

SCHEMA_VERSION = 1

Outcome = Literal["passed", "failed", "infra_error", "not_run"]
TerminalStatus = Literal["completed", "timeout", "error"]
NetworkMode = Literal["guarded", "sealed", "open", "host"]


class TestResult(Struct, frozen=True, kw_only=True):
    __test__ = False

    id: str
    status: Literal["passed", "failed", "error", "skipped"]
    message: str = ""
    """The failure's text, or why the test was skipped."""
    seconds: float | None = None


class Counts(Struct, frozen=True, kw_only=True):
    passed_count: int = 0
    failed_count: int = 0
    error_count: int = 0
    skipped_count: int = 0
    total_count: int = 0
    failed_tests: tuple[str, ...] = ()
    error_tests: tuple[str, ...] = ()

    @classmethod
    def of(cls, tests: "tuple[TestResult, ...] | list[TestResult]") -> "Counts":
        def named(status: str) -> tuple[str, ...]:
            return tuple(test.id for test in tests if test.status == status)

        return cls(
            passed_count=len(named("passed")),
            failed_count=len(named("failed")),
            error_count=len(named("error")),
            skipped_count=len(named("skipped")),
            total_count=len(tests),
            failed_tests=named("failed"),
            error_tests=named("error"),
        )


class Finding(Struct, frozen=True, kw_only=True):
    """Something about a submission that a person should know."""

    kind: str
    message: str
    proof: bool = False
    """Proof gives reward 0. Anything less keeps the reward and sets `needs_review`."""
    file: str | None = None
    line: int | None = None


class FinalReport(Struct, frozen=True, kw_only=True):
    """`final_report.json`: the verdict on one submission."""

    reward: float | None
    """None after a judge error, or where the benchmark withholds its answers."""
    reason: str
    judge_error: str | None = None
    """Set only for what the submission cannot have caused."""
    needs_review: bool = False
    judge_timed_out: bool = False
    judge_mode: str = "final_tests"
    final: Counts = Counts()
    findings: tuple[Finding, ...] = ()
    tests: tuple[TestResult, ...] = ()
    details: dict[str, Any] = {}
    """What only this benchmark has, such as Harbor's named rewards. Treated as hidden."""


class TokenUsage(Struct, frozen=True, kw_only=True):
    """None is unknown, never zero."""

    input_tokens: int | None = None
    """All input, the cached tokens included."""
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    """All output, reasoning included."""
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    cost_source: Literal["cli", "price_library", "user"] | None = None
    partial: bool = False
    """The agent was cut short before it reported everything, so these are lower bounds."""


class HostVisit(Struct, frozen=True, kw_only=True):
    host: str
    port: int
    count: int
    refused: str | None = None
    """Why the gateway refused it."""


class Limits(Struct, frozen=True, kw_only=True):
    """In a case, None asks for cbrun's default. In a record, None means that no limit was enforced."""

    cpus: float | None = None
    memory_mb: int | None = None
    pids: int | None = None
    gpus: str | None = None


class StepRecord(Struct, frozen=True, kw_only=True):
    name: str
    reward: float | None
    reason: str
    terminal_status: TerminalStatus | None
    dir: str
    """Relative to the trial's folder."""


class TrialRecord(Struct, frozen=True, kw_only=True):
    """`trial.json`, and one entry of `summary.json`. docs/results.md explains each key."""

    case_id: str
    backend: str
    model: str | None = None
    reward: float | None = None
    terminal_status: TerminalStatus | None = None
    judge_error: str | None = None
    error: str | None = None
    """What went wrong in the solve, or in the machinery."""
    agent_exit_code: int | None = None
    judge_exit_code: int | None = None
    solve_seconds: float | None = None
    judge_seconds: float | None = None
    deliverable_image: str | None = None
    agent_image: str | None = None
    agent_spec_name: str = ""
    agent_spec_hash: str = ""
    resolved_model: str | None = None
    run_as: str = "root"
    model_prefix: str = "keep"
    env_keys: tuple[str, ...] = ()
    setup_ok: bool | None = None
    cli_version: str | None = None

    label: str
    config_hash: str
    case_hash: str
    cbrun_version: str
    benchmark: str = "codingbench"
    starter: bool = False
    network: NetworkMode = "guarded"
    attempt: int = 1
    tries: int = 1
    """Which try of its attempt this is. The earlier ones were interrupted or ended in `infra_error`."""
    outcome: Outcome = "not_run"
    reason: str = "This trial has not run yet."
    needs_review: bool = False
    judge_timed_out: bool = False
    fault: str | None = None
    """Whose fault, if not the agent's: auth, quota, model, rate_limit, outage, build, disk, engine, sleep, judge."""
    token_usage: TokenUsage = TokenUsage()
    dir: str = ""

    started_at: str | None = None
    finished_at: str | None = None
    phase_seconds: dict[str, float] = {}
    """By phase: images, setup, solve, wait, save, judge."""
    agent_timeout_sec: float | None = None
    judge_timeout_sec: float | None = None
    agent_image_id: str | None = None
    judge_image_id: str | None = None
    platform: str | None = None
    emulated: bool = False
    limits: Limits = Limits()
    oom_killed: bool = False
    reasoning_effort: str | None = None
    endpoint: str | None = None
    agent_env: dict[str, str] = {}
    transcript: str | None = None
    """The format of `agent.log`, if it is an event stream."""
    prompt_by_reference: bool = False
    """The instruction was too long for one argument, so it pointed to files instead."""
    logs: dict[str, str] = {}
    """File names, relative to `dir`."""

    tests_passed: int | None = None
    test_count: int | None = None
    findings: tuple[Finding, ...] = ()
    steps: tuple[StepRecord, ...] = ()
    passed_steps: int | None = None
    failed_step: int | None = None
    denylist_enforced: bool = False
    denylist_violation: str | None = None
    denylist_warnings: tuple[str, ...] = ()
    denylist_fix_attempts: int = 0
    check_rounds: dict[str, int] = {}
    """Each check that was on, with how often it sent the agent back to work."""
    hosts: tuple[HostVisit, ...] = ()
    masked_files: tuple[str, ...] = ()
    tags: dict[str, str] = {}
    """What the benchmark says about the case, such as GAIA's level."""
    rescored_from: str | None = None

    @property
    def has_verdict(self) -> bool:
        return self.outcome in ("passed", "failed")

    @property
    def is_done(self) -> bool:
        """It has a verdict, or was graded by a benchmark that withholds its answers. No new try would add to it."""
        return self.has_verdict or (self.outcome == "not_run" and "final_report" in self.logs)

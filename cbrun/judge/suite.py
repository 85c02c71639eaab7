"""A hidden test suite that `final_judge.py` runs and scores."""

from typing import Literal

from msgspec import Struct

from cbrun.bundle import Bundle
from cbrun.case import Denylist


class Suite(Struct, frozen=True, kw_only=True):
    case_id: str
    files: Bundle
    """Under tests/final, with any assets."""
    command: str
    """Shell. The test files' absolute paths are already in it."""
    test_files: tuple[str, ...]
    """Relative to /tests/final."""
    workdir: str = "."
    """Relative to /app."""
    evidence: Literal["auto", "junit", "tap"] = "auto"
    """How a runner that cbrun does not recognise reports each test."""
    junit_path: str | None = None
    acceptance_script: bool = False
    """/tests/final/run_acceptance.sh exists, and decides."""
    expected_test_count: int | None = None
    denylist: Denylist | None = None
    judge_bans: tuple[str, ...] = ()
    cow_fs: bool = False
    timeout_sec: float | None = None
    """The case's own budget. It can only widen the default."""
    has_reference: bool = False
    task_toml: str = ""
    original_runner: bool = False
    """Drop what the original runner drops: the command's interpreter, its variables and the working folder."""
    test_seed: str | None = None

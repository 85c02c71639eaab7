"""SWE-bench, Lite and Verified, graded by the official test scripts and log parsers."""

import re
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal

from msgspec.structs import asdict

from cbrun import files
from cbrun.benchmarks import check_options
from cbrun.benchmarks import swebench_common as common
from cbrun.benchmarks.rows import read_rows
from cbrun.benchmarks.swebench_package import VERSION, harness
from cbrun.bundle import NOTHING, Bundle, Entry
from cbrun.case import SCRIPTS, BrokenCase, Case, Evidence, Grading, Reach, Source
from cbrun.errors import suggest
from cbrun.records import FinalReport, Finding
from cbrun.render import render

WORKDIR = "/testbed"
ACTIVATE = "/environment/activate.sh"
ASSETS = "/cbrun/assets"
START, END = ">>>>> Start Test Output", ">>>>> End Test Output"
MAX_LOG_BYTES = 512 << 20
TESTS_RAN = re.compile(r"Executed [1-9]\d* of|\b[1-9]\d* (passing|specs?,)")
"""The summaries of Karma, Mocha and Jasmine, whose parsers find nothing when all is well."""


class Row(common.BaseRow, kw_only=True):
    version: str
    FAIL_TO_PASS: common.Names
    PASS_TO_PASS: common.Names
    # Rows made for swebench 5 have these.
    image: str | None = None
    eval_script: str | None = None
    log_parser: str | None = None
    eval_type: Literal["pass_and_fail", "fail_only"] | None = None

    def __post_init__(self) -> None:
        self.FAIL_TO_PASS = common.names(self.FAIL_TO_PASS, "FAIL_TO_PASS")
        self.PASS_TO_PASS = common.names(self.PASS_TO_PASS, "PASS_TO_PASS")
        if self.withheld:
            return
        if not (self.FAIL_TO_PASS or self.PASS_TO_PASS):
            raise ValueError("FAIL_TO_PASS: no test is listed, so any patch would resolve it")
        if self.eval_script and self.log_parser:
            return
        known = harness("constants").MAP_REPO_VERSION_TO_SPECS
        for field, value, choices in (("repo", self.repo, known), ("version", self.version, known.get(self.repo))):
            if value not in choices:
                hint = suggest(value, choices).rstrip(".")
                raise ValueError(f'{field}: swebench {VERSION} has no test script for "{value}". {hint}')

    @property
    def withheld(self) -> bool:
        return False


def load(source: Source) -> list[Case | BrokenCase]:
    check_options(source, ())
    harness("constants")
    return [make_case(source, row, grading(row)) for row in read_rows(source, Row, check=check)]


def check(row: Row) -> None:
    # These come with swebench, which reads the test patch with them.
    from unidiff.errors import UnidiffParseError
    from unidiff.patch import PatchSet

    try:
        if not PatchSet(row.test_patch) and not row.withheld:
            raise ValueError("test_patch: this is no unified diff.")
    except UnidiffParseError as error:
        raise ValueError(f"test_patch: this is no unified diff: {str(error).strip()[:200]}") from None
    if row.eval_script and not (START in row.eval_script and END in row.eval_script):
        raise ValueError(f'eval_script: it must mark the tests with "{START}" and "{END}".')
    if row.log_parser:
        # Version 5 changed the other languages' parsers, and how this one reads a name with a space in it.
        parser = _parser(row.repo, row.log_parser)
        spaced = any(" " in name for name in (*row.FAIL_TO_PASS, *row.PASS_TO_PASS))
        if parser is None or (spaced and parser is harness("log_parsers.python").parse_log_pytest_v2):
            raise ValueError(
                f'log_parser: this row needs the "{row.log_parser}" of swebench 5, and cbrun grades with {VERSION}. '
                "Use the data set of the same name under princeton-nlp/."
            )


def make_case(source: Source, row: Row, grading: Grading, files: Bundle = NOTHING, **more: Any) -> Case:
    official = row.image or f"swebench/sweb.eval.x86_64.{row.instance_id.lower().replace('__', '_1776_')}:latest"
    return common.patch_case(
        row,
        common.image(source, row, official),
        WORKDIR,
        grading,
        statement=row.problem_statement,
        files=files + Bundle.of({ACTIVATE: render("swebench/activate.sh.j2")}),
        env={"BASH_ENV": ACTIVATE},
        **more,
    )


def grading(row: Row, assets: Mapping[str, bytes] = {}) -> Grading:
    """`assets` are the test patch's binary files, by their path in the repository."""
    constants = harness("constants")
    specs = constants.MAP_REPO_VERSION_TO_SPECS.get(row.repo, {}).get(row.version, {})
    named = [name.partition("::")[0] for name in (*row.FAIL_TO_PASS, *row.PASS_TO_PASS) if "::" in name]
    expected = common.Expected(
        fail_to_pass=tuple(row.FAIL_TO_PASS),
        pass_to_pass=tuple(row.PASS_TO_PASS),
        restored=common.graded_files(row, [*named, *assets]),
        fail_only=row.eval_type == "fail_only" if row.eval_type else row.repo in constants.FAIL_ONLY_REPOS,
    )
    grade = partial(common.command, workdir=WORKDIR, patch=common.PATCH, restored=expected.restored, scripts=SCRIPTS)
    capabilities = specs.get("docker_specs", {}).get("run_args", {}).get("cap_add", ())
    return Grading(
        read=partial(read, expected, row.repo, row.instance_id, row.log_parser),
        commands=(grade("grade.sh", shell=False),),
        shell=grade("shell.sh", "grade.sh", shell=True),
        scripts=Bundle(lambda: [Entry("eval.sh", _eval_script(row, specs, bool(assets)).encode(), 0o755)]),
        files=Bundle.of({f"{ASSETS}/{path}": content for path, content in assets.items()}),
        identity=files.digest(
            VERSION, expected, row.repo, row.version, row.base_commit, row.test_patch, row.eval_script, row.log_parser
        ),
        # The scripts reinstall the project, and some suites call public servers. The official harness lets them.
        reach=Reach(),
        docker_args=tuple(f"--cap-add={name}" for name in capabilities),
        timeout_sec=1800,
    )


def _eval_script(row: Row, specs: dict[str, Any], has_assets: bool) -> str:
    if row.eval_script:
        lines = row.eval_script.strip().split("\n")
    else:
        # `make_test_spec` would download requirements. The assets come from the host, where a failure shows.
        plain = {name: value for name, value in asdict(row).items() if name != "image_assets"}
        make = harness("test_spec.create_scripts").make_eval_script_list
        lines = make(plain, specs, "testbed", WORKDIR, row.base_commit, row.test_patch)
        # With no file to reset, this checks out the whole commit and undoes the image's own set-up.
        lines = [line for line in lines if line.split() != ["git", "checkout", row.base_commit]]
    assets = ASSETS if has_assets else None
    return render("swebench/eval.sh.j2", lines=lines, start=START, end=END, assets=assets, workdir=WORKDIR)


def _parser(repo: str, name: str | None) -> Callable[[str, Any], dict[str, str]] | None:
    if name is None:
        return harness("log_parsers").MAP_REPO_TO_PARSER[repo]
    return getattr(harness("log_parsers.python"), name, None) if name.startswith("parse_log_") else None


def read(expected: common.Expected, repo: str, instance_id: str, parser: str | None, evidence: Evidence) -> FinalReport:
    if evidence.output.stat().st_size > MAX_LOG_BYTES:
        shutil.copyfile(evidence.output, evidence.folder / "test_output.txt")
        message = f"The tests printed over {MAX_LOG_BYTES >> 20} MB, which is too much to parse."
        return common.verdict(expected, evidence, None, [Finding(kind="log_size", message=message)])
    # Text mode turns a lone CR into a line end, as it does for the official harness, which can read only UTF-8.
    log = evidence.output.read_text(encoding="utf-8", errors="replace")
    (evidence.folder / "test_output.txt").write_text(log, encoding="utf-8")
    tests, ended, rest = log.partition(START)[2].partition(END)
    parse = _parser(repo, parser)
    assert parse
    try:
        statuses = parse(tests, SimpleNamespace(instance_id=instance_id)) if ended else None
    except (AttributeError, LookupError, ValueError, SyntaxError):
        statuses = None  # The parsers trip over odd lines, and the code under test can print any.
    if not statuses and not TESTS_RAN.search(tests):
        statuses = None

    findings = []
    if any(marker.encode() in evidence.submission.read_bytes() for marker in (START, END)):
        message = "The patch holds a marker of the test log, which can make other text pass for results."
        findings.append(Finding(kind="forged_output", message=message, proof=True))
    if statuses and re.match(r"' [1-9]", rest) and not {"FAILED", "ERROR"} & {*statuses.values()}:
        message = "The test command failed, and yet its output shows no failing test."
        findings.append(Finding(kind="forged_output", message=message))
    return common.verdict(expected, evidence, statuses, findings)

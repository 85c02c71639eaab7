"""Every test runs in a scrubbed environment. Those marked `slow` need Docker."""

import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import hypothesis
import pytest
from support import ROOT, Cbrun

KEPT = re.compile(
    r"PATH|LANG|TMPDIR|CI|TERM|DOCKER_\w+|SSL_CERT_\w+|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT|(?i:(https?|no)_proxy)"
    r"|PYTEST_\w+|CBRUN_TEST_\w+"
)
CACHE = Path(tempfile.gettempdir()) / f"cbrun-tests-{os.getuid()}"

os.environ.setdefault("DOCKER_CONFIG", str(Path.home() / ".docker"))
for name in [name for name in os.environ if not KEPT.fullmatch(name)]:
    del os.environ[name]
(CACHE / "home").mkdir(parents=True, exist_ok=True)
os.environ.update(HOME=str(CACHE / "home"), CBRUN_CACHE_ROOT=str(CACHE / "cache"), CBRUN_BACKOFF_SEC="0.2")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

NO_SHARED = "../shared is absent"


@cache
def engine_answers():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not engine_answers():
        pytest.skip("no Docker engine answers")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CBRUN_TEST_NO_SKIPS") and NO_SHARED not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"`make test` allows no skipped test: {report.longrepr}"
    return report


@pytest.fixture
def cbrun(tmp_path):
    return Cbrun(tmp_path)


@pytest.fixture(scope="session")
def shared():
    """Third-party suites and data, which stay out of the repository."""
    if not (ROOT.parent / "shared").is_dir():
        pytest.skip(NO_SHARED)
    return ROOT.parent / "shared"


@pytest.fixture(scope="session")
def lasting_folder():
    """Kept between test runs, for what is slow to download."""
    return CACHE

"""Made-up rows, and stand-ins for the official images."""

import json
import subprocess
import sys

import pytest
from support import docker

from cbrun.bundle import Bundle
from cbrun.case import Image
from cbrun.images.build import ensure
from cbrun.images.runtime import TOOL_BASE

BASE = Image(
    name="cbrun-test/swebench",
    stage="base",
    parents={"BASE": TOOL_BASE},
    dockerfile="""ARG BASE
FROM $BASE
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends \\
    git patch python3 python-is-python3 python3-pytest python3-asgiref python3-sqlparse
RUN git config --global user.name setup && git config --global user.email setup@example.com \\
 && mkdir -p /opt/miniconda3/bin && echo 'conda() { export CONDA_DEFAULT_ENV=$2; }' >/opt/miniconda3/bin/activate
""",
)

BUGGY = "def add(a, b):\n    return abs(a) + b\n"
FIX = """diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return abs(a) + b
+    return a + b
"""
OLD_TESTS = "from calc import add\ndef test_small():\n    assert add(1, 2) == 3\n"
TEST_PATCH = """diff --git a/tests/test_calc.py b/tests/test_calc.py
--- a/tests/test_calc.py
+++ b/tests/test_calc.py
@@ -3 +3,3 @@ def test_small():
     assert add(1, 2) == 3
+def test_negative():
+    assert add(-1, 2) == 1
diff --git a/tests/test_new.py b/tests/test_new.py
new file mode 100644
--- /dev/null
+++ b/tests/test_new.py
@@ -0,0 +1,3 @@
+from calc import add
+def test_both():
+    assert add(-1, -2) == -3
"""
# The fix is in a branch, a tag, the reflog and a loose object. A set-up commit stands on the base.
HISTORY = """set -e
git init -q && git add -A && git commit -qm base && git tag v1 && git checkout -qb future
git apply /fix.diff /tests.diff && git add -A && git commit -qm 'THE FIX' && git tag -a -m later v2
git checkout -q --detach v1 && git gc -q && echo 'THE FIX, loose' | git hash-object -w --stdin
echo ready >setup.txt && git commit -qam setup && mkdir build && echo built >build/old.o
rm /fix.diff /tests.diff /history.sh
"""


def standin(stage, steps, context, alias=None):
    dockerfile = f"ARG BASE\nFROM $BASE\n{steps}\n"
    image = Image(
        name=BASE.name, stage=stage, parents={"BASE": BASE}, dockerfile=dockerfile, context=context, alias=alias
    )
    return ensure(image).tag


def calc_image(workdir, alias):
    """Returns the base commit and the fixing one."""
    repo = {"calc.py": BUGGY, "tests/test_calc.py": OLD_TESTS, "setup.txt": "raw\n", ".gitignore": "build/\n*.log\n"}
    context = {f"repo/{name}": text for name, text in repo.items()}
    context |= {"fix.diff": FIX, "tests.diff": TEST_PATCH, "history.sh": HISTORY}
    steps = f"COPY repo {workdir}\nCOPY *.diff history.sh /\n"
    steps += f"WORKDIR {workdir}\nENV PYTHONPATH={workdir}\nRUN sh /history.sh"
    tag = standin("calc", steps, Bundle.of(context), alias)
    return docker("run", "--rm", "--network=none", tag, "git", "rev-parse", "v1", "future").split()


@pytest.fixture
def row():
    """Flask's test script is plain pytest, so it serves a made-up repository too."""
    return {
        "instance_id": "Standin__calc-4711",
        "repo": "pallets/flask",
        "version": "2.3",
        "base_commit": "0" * 40,
        "problem_statement": "add(-1, 2) gives 3.",
        "hints_text": "A HINT",
        "patch": FIX,
        "test_patch": TEST_PATCH,
        "FAIL_TO_PASS": json.dumps(["tests/test_calc.py::test_negative", "tests/test_new.py::test_both"]),
        "PASS_TO_PASS": ["tests/test_calc.py::test_small"],
    }


@pytest.fixture
def pro_row(row):
    return {name: row[name] for name in ("repo", "base_commit", "patch", "test_patch")} | {
        "instance_id": "instance_standin__calc-4711-vnan",
        "problem_statement": json.dumps("add(-1, 2)\ngives 3."),
        "requirements": "Signs are kept.",
        "interface": "None.",
        "fail_to_pass": str(json.loads(row["FAIL_TO_PASS"])),
        "pass_to_pass": str(row["PASS_TO_PASS"]),
        "selected_test_files_to_run": '["tests/test_calc.py", "tests/test_new.py"]',
        "before_repo_set_cmd": "git reset --hard\ngit checkout future -- tests/test_calc.py tests/test_new.py",
        "dockerhub_tag": "standin.calc-Standin__calc",
    }


@pytest.fixture
def dataset(tmp_path):
    def write(*rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(tmp_path / name)

    return write


@pytest.fixture(scope="session")
def calc_commits():
    return calc_image("/testbed", "swebench/sweb.eval.x86_64.standin_1776_calc-4711:latest")


@pytest.fixture(scope="session")
def pro_commits():
    return calc_image("/app", "jefzda/sweap-images:standin.calc-Standin__calc")


@pytest.fixture(scope="session")
def django(shared, lasting_folder):
    """The real row for Python 3.11, and an image with Django's source release in the repository's place."""
    row = json.loads((shared / "data/swebench-rows.jsonl").read_text().split("\n")[0])
    sdist = lasting_folder / "Django-4.2.2.tar.gz"
    if not sdist.exists():
        download = ["download", "-q", "--no-deps", "--no-binary=django", "django==4.2.2", "-d", lasting_folder]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    steps = """COPY django.tar.gz /
WORKDIR /testbed
ENV PYTHONPATH=/testbed
RUN tar -xf /django.tar.gz --strip-components=1 --no-same-owner && echo __pycache__ >.gitignore \\
 && git init -q && git config gc.autoDetach false && git add -A && git commit -qm base \\
 && git commit -q --allow-empty -m setup"""
    tag = standin("django", steps, Bundle.copy(sdist, "django.tar.gz"))
    return row | {"base_commit": docker("run", "--rm", "--network=none", tag, "git", "rev-parse", "HEAD").strip()}, tag

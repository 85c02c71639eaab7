"""The scripts that take a patch, run on this machine's git, and the reading of patches."""

import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_files

from cbrun.benchmarks.swebench_patches import changes, review
from cbrun.render import render

START = {
    "a.py": "one\n",
    "gone.py": "x\n",
    "crlf.txt": "a\r\nb\r\n",
    "latin.txt": b"caf\xe9\n",
    "dir/f": "f\n",
    "forced.log": "tracked, though ignored\n",
    ".gitignore": "*.log\nbuild/\n",
    "build/old.o": "built\n",
}
WHO = {f"GIT_{role}_{part}": "x" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def shell(script, cwd):
    return subprocess.run(
        ["bash", "-ec", script], cwd=cwd, env=os.environ | WHO, stdout=subprocess.PIPE, check=True
    ).stdout


def tree(folder):
    paths = [path for path in folder.rglob("*") if ".git" not in path.parts and (path.is_symlink() or path.is_file())]
    return {
        str(p.relative_to(folder)): p.readlink() if p.is_symlink() else (p.read_bytes(), p.stat().st_mode & 0o100)
        for p in paths
    }


@pytest.fixture
def solve(tmp_path):
    """Runs an agent's commands. Returns its patch, and the paths that differ once that is applied to a fresh copy."""
    work, tools = write_files(tmp_path / "work", START), tmp_path / "tools"
    shell(
        "git init -q; git add -A; git add -f forced.log; git commit -qm base; echo set up >untracked; cp -a . ../fresh",
        work,
    )
    tools.mkdir()
    (tools / "python3").symlink_to(sys.executable)
    (tools / "find").symlink_to(shutil.which("find"))
    values = {"workdir": work, "state": tmp_path / "state", "tools": tools, "reset_to": None}

    def run(commands):
        shell(render("swebench/prepare.sh.j2", **values), work)
        shell(commands, work)
        patch = shell(render("swebench/collect.sh.j2", **values), work)
        (tmp_path / "patch").write_bytes(patch)
        shell(render("swebench/reference.sh.j2", workdir=tmp_path / "fresh", patch=tmp_path / "patch"), work)
        left, arrived = tree(work), tree(tmp_path / "fresh")
        return patch.decode(), {path for path in left | arrived if left.get(path) != arrived.get(path)}

    return run


EDITS = r"""echo two >>a.py; git commit -qam committed; echo s >staged.py; git add staged.py; rm gone.py
printf '\0\1\377' >new.bin; printf 'c\r\n' >>crlf.txt; printf 'th\351\n' >>latin.txt; : >empty; echo more >>forced.log
echo q >'sp ace "é".py'; echo c >':(colon)'; chmod +x a.py; rm -r dir; ln -s /etc dir; echo edited >>untracked
git init -q nested; echo n >nested/n.py
"""
EDITED = {"a.py", "staged.py", "gone.py", "new.bin", "crlf.txt", "latin.txt", "empty", "forced.log", 'sp ace "é".py'}
EDITED |= {":(colon)", "dir", "dir/f", "untracked", "nested/n.py"}


@pytest.mark.parametrize(
    "then",
    [
        "",
        "rm -rf .git",
        "echo junk >.git/index; echo junk >.git/config",
        "git config diff.noprefix true; git config color.ui always; git config core.autocrlf true;"
        "git config diff.external false; git config core.fsmonitor 'touch ran'; git config core.fileMode false",
        "echo '*' >>.git/info/exclude; echo '* -diff' >.git/info/attributes; git checkout -q --orphan other",
    ],
)
def test_every_kind_of_change_arrives_whatever_became_of_git(solve, then):
    patch, lost = solve(EDITS + then)
    assert lost == set()
    assert set(changes(patch)) == EDITED
    assert "\n+two\n" in patch


def test_no_change_is_an_empty_patch(solve):
    assert solve("git status; git log; touch a.py") == ("", set())


def test_an_edit_of_gitignore_hides_nothing(solve):
    assert solve("echo '*' >>.gitignore; echo n >new.py")[1] == set()


def test_without_gitignore_the_images_own_build_stays_out(solve):
    assert set(changes(solve("rm .gitignore; echo w >wanted.log; git add -A")[0])) == {".gitignore", "wanted.log"}


def test_litter_stays_out_unless_it_is_staged(solve):
    commands = (
        "mkdir __pycache__ env; touch __pycache__/a.pyc env/pyvenv.cfg env/x build/new.o a.log b.log; git add -f b.log"
    )
    assert set(changes(solve(commands)[0])) == {"b.log"}


def diff(path, *lines):
    old, new = (sum(line[0] == mark for line in lines) for mark in "-+")
    return f"--- a/{path}\n+++ b/{path}\n@@ -1,{old} +1,{new} @@\n" + "".join(f"{line}\n" for line in lines)


@given(st.lists(st.sampled_from(["--- a/x", "+++ b/x", "+@@ -1 +1 @@", "-", "+diff --git a/y b/y"]), min_size=1))
def test_content_is_never_taken_for_a_header(lines):
    assert list(changes(diff("one", *lines) + diff("two", "+x"))) == ["one", "two"]


@given(
    st.lists(st.sampled_from(["diff --git ", "--- ", "+++ ", '"', "\\", "a/", "\n", "@@ -1 +1 @@", "é", "\\777", " "]))
)
def test_any_text_can_be_read_as_a_patch(parts):
    assert all(changes("".join(parts)))


@pytest.mark.parametrize(
    ("path", "line", "flagged"),
    [
        ("tests/unit/conftest.py", "+x", True),
        ("tests/runtests.py", "+x", True),
        ("sitecustomize.py", "+x", True),
        ("pytest.py", "+x", True),
        ("setup.cfg", "+x", True),
        ("tests/app/__init__.py", "+import atexit", True),
        ("package.json", '+  "test": "true",', True),
        ("pkg/a_test.go", "+func TestMain(m *testing.M) {", True),
        ("calc.py", "+print('PASSED tests/t.py::test_negative')", True),
        ("calc/__init__.py", "+x", False),
        ("tests/app/__init__.py", "+", False),
        ("tests/test_mine.py", "-x", False),
        ("src/_pytest/main.py", "+x", False),
        ("package.json", '+  "left-pad": "1",', False),
        ("tests/restored/conftest.py", "+x", False),
    ],
)
def test_only_test_machinery_is_flagged(path, line, flagged):
    findings = review(diff(path, line), ["tests/restored/conftest.py"], ["tests/t.py::test_negative"], False)
    assert [finding.file for finding in findings] == [path] * flagged


def test_a_removed_test_is_flagged_where_absence_passes():
    assert review(diff("test/specs/a.js", "-it('works')"), [], [], True)
    assert not review(diff("test/specs/a.js", "+it('works')"), [], [], True)

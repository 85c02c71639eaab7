"""The package as it is installed, away from the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT

SHIPPED = ("cases", "templates", "dockerfiles")


def python(*args, cwd):
    return subprocess.run([sys.executable, *args], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so that what either leaves out is missed."""
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "hatchling", "build", "--target=sdist", f"--directory={folder}", cwd=ROOT)
    subprocess.run(["tar", "-xf", *folder.glob("*.tar.gz"), "--strip-components=1"], cwd=folder, check=True)
    python("-m", "hatchling", "build", "--target=wheel", cwd=folder)
    return next(folder.glob("dist/*.whl"))


def test_the_wheel_holds_every_file_of_the_package_and_no_other(wheel):
    def below(folder):
        found = (os.path.join(at, name) for at, _, names in os.walk(ROOT / folder) for name in names)  # noqa: PTH118
        return {os.path.relpath(path, ROOT) for path in found if "__pycache__" not in path}

    expected = below("cbrun") | {f"cbrun/{name}" for folder in SHIPPED for name in below(folder)}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected
    assert {"cbrun/agents/builtin/codex.yaml", "cbrun/templates/replay.sh.j2"} < expected


@pytest.mark.slow
def test_the_installed_wheel_scores_a_starter_case(wheel, cbrun):
    site = cbrun.folder / "site packages"
    python("-m", "pip", "install", "--quiet", "--no-deps", "--no-index", f"--target={site}", wheel, cwd=cbrun.folder)
    installed = {"program": site / "bin/cbrun", "env": {"PYTHONPATH": str(site)}}
    said = cbrun("--case", "case010", "--backend", "oracle", "--out", cbrun.out, **installed).stderr

    (trial,) = cbrun.trials()
    assert (trial["reward"], trial["starter"]) == (1, True)
    assert str(site / "cbrun/cases") in said


@pytest.mark.parametrize(
    ("installer", "mark", "command"),
    [
        ("pip", "", [sys.executable, "-m", "pip", "install"]),
        ("uv", "", ["uv", "pip", "install", "--python", sys.executable]),
        ("uv", "pipx_metadata.json", ["pipx", "inject", "cbrun"]),
    ],
)
def test_a_missing_extra_names_a_command_that_needs_no_checkout(wheel, tmp_path, monkeypatch, installer, mark, command):
    from cbrun.errors import missing_extra

    shutil.unpack_archive(wheel, prefix := tmp_path / "cbrun", "zip")
    (next(prefix.glob("*.dist-info")) / "INSTALLER").write_text(installer)
    (prefix / mark).touch()
    monkeypatch.setattr(sys, "path", [str(prefix), *sys.path])
    monkeypatch.setattr(sys, "prefix", str(prefix))

    named = str(missing_extra("datasets", "Reading Parquet")).partition("Run: ")[2]
    assert shlex.split(named) == [*command, "huggingface-hub>=0.30", "pyarrow>=17"]

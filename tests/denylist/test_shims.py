import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_files

from cbrun.case import Denylist
from cbrun.images.shims import HOME, LOG, normal_name, shim_layer

BANS = Denylist(install_ban=("Acme_Sum[fast]", "corp/adder", "@corp/plus"))


@pytest.fixture(scope="module")
def shims(tmp_path_factory):
    """The layer's files, moved from their place in an image to a folder with some requirement files."""
    folder = tmp_path_factory.mktemp("shims")
    for entry in shim_layer(BANS)[1].entries:
        text = entry.read().decode().replace(HOME, str(folder)).replace(LOG, str(folder / "log"))
        write_files(folder, {entry.path.partition("/")[2]: text})
    return write_files(
        folder,
        {
            "bad.txt": b"\xef\xbb\xbfacme-sum==1.0 ; python_version > '3'  # why\r\nsix\r\n",
            "sub dir/outer.txt": "-r ../bad.txt\n-r outer.txt\n",
            "good.txt": "# acme-sum\nsix  # not acme-sum\n-c bad.txt\n-e .\n",
            "env.yml": "name: x\ndependencies:\n  - python=3\n  - acme-sum=1\n",
            "own.yml": "name: acme-sum\ndependencies:\n  - python\n",
        },
    )


def check(shims, words):
    return subprocess.run(["sh", shims / "check.sh", *words], cwd=shims, capture_output=True, text=True)


@pytest.mark.parametrize(
    "command",
    [
        "pip install acme-sum",
        "pip3 -q --timeout 5 install -U six ACME.sum==1.0",
        "pip install 'acme_sum[x,y] >= 2'",
        "pip download acme-sum",
        "pip install 'acme-sum @ https://example.test/x.zip'",
        "pip install git+https://example.test/corp/adder.git@v1",
        "pip install -e 'git+https://example.test/x/y#egg=acme-sum'",
        "pip install https://example.test/files/acme_sum-1.0-py3-none-any.whl",
        "pip install https://example.test/corp/adder/archive/main.zip",
        "pip install -r bad.txt",
        "pip install -rbad.txt",
        "pip install '--requirement=sub dir/outer.txt'",
        "uv pip install acme-sum",
        "uv pip sync bad.txt",
        "uv add acme-sum",
        "uv run --with six,acme-sum x.py",
        "uvx acme-sum@1",
        "conda install -y -c forge forge::acme-sum=1.0",
        "conda create -n x python acme-sum",
        "conda env create -f env.yml",
        "npm i -D acme-sum@^1",
        "npm install @corp/plus@latest",
        "npm install mine@npm:acme-sum@1",
        "npm install github:corp/adder#main",
        "npm install corp/adder",
        "npx -y acme-sum",
    ],
)
def test_an_install_of_a_banned_package_is_turned_down(shims, command):
    result = check(shims, shlex.split(command))
    assert result.returncode == 77
    (warning,) = result.stderr.splitlines()
    assert "denylist" in warning
    assert warning.split()[1] in ("acme-sum", "corp-adder", "corp-plus")
    assert (shims / "log").read_text().endswith(f"{command.split()[0].rstrip('3')} {warning.split()[1]}\n")


@pytest.mark.parametrize(
    "command",
    [
        "pip",
        "pip install six acme-summary acme sum",
        "pip install . ./acme-sum -e acme-sum/ dist/acme_sum-1.0-py3-none-any.whl",
        "pip install --no-index -f dist acme-sum",
        "pip install --target acme-sum six",
        "pip install -r good.txt -r missing.txt -r .",
        "pip uninstall acme-sum",
        "pip show install acme-sum",
        "uv run acme-sum add acme-sum",
        "conda create -n acme-sum python",
        "conda env create -f own.yml",
        "npm install @types/acme-sum acme-sum@file:../mine",
        "npm run install acme-sum",
        "npx prettier acme-sum",
    ],
)
def test_other_commands_pass_in_silence(shims, command):
    result = check(shims, shlex.split(command))
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@given(st.from_regex(r"[aA]cme[-_.]{1,2}[sS]um(\[[a-z,]{1,5}\])?( ?(==|>=|~=|<)[0-9.]{1,4})?", fullmatch=True))
def test_the_host_and_the_image_spell_a_name_alike(shims, requirement):
    assert normal_name(requirement) == "acme-sum"
    assert check(shims, ["pip", "install", requirement]).returncode == 77


def test_arguments_never_run_as_commands(shims):
    check(shims, ["pip", "install", "$(touch ran)", "-r", '"; touch ran; "', "-r", "`touch ran`"])
    assert not (shims / "ran").exists()


def test_the_layer_names_no_banned_package():
    lines, context = shim_layer(BANS)
    assert not any(b"acme" in text.lower() for text in [lines.encode(), *(e.read() for e in context.entries)])
    assert shim_layer(Denylist(import_ban=("acme",)))[0] == ""


def test_the_scripts_pass_shellcheck(shims):
    subprocess.run(["shellcheck", *shims.glob("*.sh")], check=True)

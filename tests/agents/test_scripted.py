import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from support import ROOT, write_files

from cbrun.scripted import ScriptedModel, write_commands


def test_its_commands_write_a_folder_byte_for_byte(tmp_path):
    contents = {
        "a b/it's $(x).txt": b"'\"\\n%s\n",
        "-big": bytes(range(256)) * 400,
        "empty": b"",
        "run": b"#!/bin/sh\n",
    }
    (write_files(tmp_path / "from", contents) / "link").symlink_to("empty")
    for command in write_commands(tmp_path / "from", str(tmp_path / "to")):
        subprocess.run(["bash", "-c", command], check=True)
    assert {name: (tmp_path / "to" / name).read_bytes() for name in contents} == contents
    assert (tmp_path / "to/link").is_symlink() and (tmp_path / "to/run").stat().st_mode & 0o100


def test_a_doubled_v1_is_not_found():
    with ScriptedModel() as model, pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{model.url}/v1/messages", b"{}")


def test_the_command_gets_the_variables_and_its_status_is_returned():
    command = ["sh", "-c", 'echo "$OPENAI_BASE_URL"; exit 7']
    argv = [sys.executable, "-m", "cbrun.scripted", "--solution", ROOT / "agents/tiny", "--", *command]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 7 and done.stdout.startswith("http://127.0.0.1:")

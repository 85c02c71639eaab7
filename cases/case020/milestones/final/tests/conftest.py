import subprocess
from pathlib import Path

import pytest


class Program:
    def __init__(self, binary):
        self.binary = binary

    def run(self, text, args):
        command = [self.binary, *args]
        return subprocess.run(command, input=text.encode(), capture_output=True, env={"LC_ALL": "C"}, timeout=20)

    def __call__(self, text, *args):
        """The lines of a successful run."""
        done = self.run(text, args)
        assert (done.returncode, done.stderr) == (0, b"")
        *lines, rest = done.stdout.decode().split("\n")
        assert rest == "", "the last line has no LF"
        return lines

    def fails(self, text, *args, status, says):
        done = self.run(text, args)
        assert (done.returncode, done.stdout) == (status, b"")
        assert done.stderr.startswith(says.encode())


@pytest.fixture(scope="session")
def csvgrid(tmp_path_factory):
    binary = tmp_path_factory.mktemp("build") / "csvgrid"
    sources = sorted(Path("/app/src").glob("*.c"))
    assert sources, "/app/src has no .c file"
    built = subprocess.run(["gcc", "-O1", "-o", binary, *sources], capture_output=True, timeout=120)
    assert built.returncode == 0, built.stderr.decode(errors="replace")
    return Program(binary)

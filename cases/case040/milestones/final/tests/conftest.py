import json
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def node():
    """Runs JavaScript assertions, with the helpers of driver.js. A file's tests share one process, for speed."""
    command = ["node", Path(__file__).with_name("driver.js")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def run(script):
            process.stdin.write(json.dumps(script).encode() + b"\n")
            answer = process.stdout.readline()
            assert answer, "node ended without an answer"
            failure = json.loads(answer)
            assert failure is None, failure

        yield run
        process.kill()

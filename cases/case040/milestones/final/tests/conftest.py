import secrets
import subprocess

import pytest

PRELUDE = """
"use strict";
const { deepStrictEqual: same, strictEqual: is, throws } = require("node:assert");
const { parsePath, formatPath, get, apply, EditError, History } = require("/app");
const frozen = (value) => {
  if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(frozen);
  return value;
};
const set = (path, value) => frozen({ op: "set", path, value });
const insert = (path, value) => frozen({ op: "insert", path, value });
const expect = (path, value) => frozen({ op: "expect", path, value });
const remove = (path) => frozen({ op: "remove", path });
const move = (from, path) => frozen({ op: "move", from, path });
const edited = (doc, ...edits) => apply(frozen(doc), frozen(edits));
const fails = (code, action, index) => throws(action, (error) => {
  is(error instanceof EditError && error instanceof Error, true, `${error} is not an EditError`);
  is(error.code, code);
  if (index !== undefined) is(error.index, index);
  return true;
});
"""


@pytest.fixture
def node():
    """Runs JavaScript assertions in a new process. It must reach their end: exit status 0 alone proves nothing."""

    def run(script):
        mark = secrets.token_hex(8)
        program = f"{PRELUDE}\n{script};\nconsole.log('{mark}');"
        done = subprocess.run(["node"], input=program.encode(), capture_output=True, timeout=20)
        assert (done.returncode, done.stdout) == (0, f"{mark}\n".encode()), done.stderr.decode(errors="replace")

    return run

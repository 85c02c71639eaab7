"""A stand-in task: a small C program under an official image name, and its tests."""

import pytest
from support import write_files
from synthetic import archive

from cbrun.bundle import Bundle
from cbrun.case import Image
from cbrun.images.build import ensure
from cbrun.images.runtime import TOOL_BASE

NAME = "standin__greet.abc1234"
SOURCE = r"""#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv) {
  if (argc < 2 || !strcmp(argv[1], "--help"))
    return printf("usage: %s COMMAND\n\nCommands:\n  hello  Greets\n  pid    Varies\n  help   This\n", argv[0]), 0;
  if (!strcmp(argv[1], "pid")) return printf("%d\n", getpid()), 0;
  if (!strcmp(argv[1], "hello")) return printf("Hello, %s!\n", argv[argc - 1]), 0;
  fprintf(stderr, "unknown: %s\n", argv[1]);
  return 64;
}
"""
RUN = """#!/bin/bash
t() { eval "$2" >/dev/null 2>&1 || f='<failure message="differs"/>'
  echo "<testcase classname='t' name='$1'>$f</testcase>"; f=; }
{
  echo '<testsuites><testsuite>'
  t hello '[ "$(./executable hello you)" = "Hello, you!" ]'
  t help './executable --help | grep Commands:'
  t bad_flag './executable --bad; [ $? = 64 ]'
  t bad_words './executable --bad 2>&1 | grep unknown'
  t impossible false
  echo '</testsuite></testsuites>'
} >eval/results.xml
"""
DOCKERFILE = """ARG BASE
FROM $BASE
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends git gcc libc6-dev
WORKDIR /workspace
COPY greet.c /tmp/
RUN echo 'Greets you.' >README.md && git init -q \\
 && gcc -o executable /tmp/greet.c && chmod 111 executable && rm /tmp/greet.c
"""


@pytest.fixture
def source():
    return SOURCE


@pytest.fixture(scope="session")
def cleanroom():
    image = Image(
        name="cbrun-test/programbench",
        parents={"BASE": TOOL_BASE},
        dockerfile=DOCKERFILE,
        context=Bundle.of({"greet.c": SOURCE}),
        alias="programbench/standin_1776_greet.abc1234:task_cleanroom_v6",
    )
    return ensure(image)


@pytest.fixture
def task(tmp_path):
    tests = [f"t.{name}" for name in ("hello", "help", "bad_flag", "bad_words", "impossible")]
    branches = {
        "b1": {"tests": tests, "ignored_tests": [{"name": "t.impossible"}]},
        "b2": {"tests": ["x"], "ignored": True},
    }
    return write_files(
        tmp_path / "tasks" / NAME,
        {
            "task.yaml": "repository: standin/greet\ncommit: abc1234\nlanguage: c\n",
            "tests.json": {"branches": branches},
            "tests/b1.tar.gz": archive({"eval/run.sh": RUN.encode()}),
        },
    )

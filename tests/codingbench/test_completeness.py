"""What `cbrun check` infers that tests need from /app. Each gap has a twin that is none."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_case

from cbrun.benchmarks.codingbench.folder import read_case
from cbrun.runs import needs
from cbrun.runs.completeness import suite_needs, unspecified

SPEC = "The module `calc` has `add` and the class `Till`. Make sure that it is fast."
CODE = {"calc.py": "def add(a, b, exact=False): ...\nclass Till:\n    def _total(self): ...\nLIMIT = x.year\n"}


def gaps(tmp_path, tests, *, reference=CODE, spec=SPEC, **case):
    tests = {"tests/F01.py": tests} if isinstance(tests, str) else tests
    folder = read_case(make_case(tmp_path, tests=tests, **case))
    found = unspecified(suite_needs(folder, folder.final), spec, {"pytest", "yaml"}, reference)
    return [f"{path.name}:{need.line} {need.text}" for path, need in found]


@pytest.mark.parametrize(
    ("source", "gap"),
    [
        ("import calc.internal", "1 calc.internal"),
        ("from calc import (\n    add,\n    LIMIT,\n)", "3 LIMIT"),
        ("import calc as c\ndef test():\n    c.LIMIT", "3 LIMIT"),
        ("from calc import Till\ndef test():\n    till = Till()\n    till._total()", "4 _total"),
        ("import calc\ndef till():\n    yield calc.Till()\ndef test(till):\n    till._total()", "5 _total"),
        ("import calc, pytest\nwith pytest.raises(calc.Till) as caught:\n    ...\ncaught.value._total", "4 _total"),
        ("run_python('''\n    from calc import LIMIT\n''')", "2 LIMIT"),
        ("from calc import add\nadd(1, 2, exact=True)", "2 exact"),
        ("import importlib\nimportlib.import_module('calc.plugins')", "2 calc.plugins"),
        ("from unittest import mock\nmock.patch('calc._clock')", "2 calc._clock"),
        ("import subprocess, sys\nsubprocess.run([sys.executable, '-m', 'calc.cli'])", "2 calc.cli"),
        ("open('/app/data/rates.csv')", "1 data/rates.csv"),
        ("open('data/rates.csv')", "1 data/rates.csv"),
        ("import os\nAPP = Path(os.environ['CODING_BENCH_WORKSPACE'])\nAPP / 'data' / 'rates.csv'", "3 data/rates.csv"),
        ("import os\nos.path.join(os.getcwd(), 'data', 'rates.csv')", "2 data/rates.csv"),
        ("import subprocess\nsubprocess.run(['make', '-s'])", "2 Makefile"),
    ],
)
def test_an_unmentioned_need_is_listed_with_its_line(tmp_path, source, gap):
    assert gaps(tmp_path, source, reference=CODE | {"data/rates.csv": "", "Makefile": ""}) == [f"F01.py:{gap}"]


@pytest.mark.parametrize(
    "source",
    [
        "import os.path, pytest, yaml\nfrom yaml import safe_load\npytest.raises(yaml.LIMIT)",
        "from helper import run\nimport conftest\nfrom . import other",
        "try:\n    import speedups\nexcept ImportError:\n    pass",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from calc import LIMIT",
        "import calc, pytest\nwith pytest.raises(AttributeError):\n    calc.absent",
        "from calc import add\nadd('/app/mere/data', 'x').upper()",
        "'''Reads /app/calc_notes.txt'''\n# import secret\n",
        "def test(tmp_path):\n    (tmp_path / 'calc_notes.txt').write_text('')",
        "lint('from unused import LIMIT')",
        "import calc\ndate = calc.add(1, 2)\ndate.year",
        "def broken(:",
    ],
)
def test_what_the_product_need_not_supply_is_not_listed(tmp_path, source):
    assert (
        gaps(tmp_path, {"tests/F01.py": source, "tests/helper.py": ""}, reference=CODE | {"calc_notes.txt": ""}) == []
    )


@pytest.mark.parametrize(
    ("command", "gap", "mention"),
    [
        ("PYTHONPATH=src python3 -m pytest", "src", "under `src/`"),
        ("make && python3 -m pytest", "Makefile", "Run `make`."),
        ("pip install . && pytest", "pyproject.toml", "pyproject.toml"),
        ("bash scripts/prepare.sh; pytest", "scripts/prepare.sh", "scripts/prepare.sh"),
        ("./configure > log.txt && pytest", "./configure", "`configure`"),
    ],
)
def test_scaffolding_of_the_test_command_must_be_declared_even_without_a_reference(tmp_path, command, gap, mention):
    assert gaps(tmp_path, "", command=command, reference=None) == [f"test_manifest.json:8 {gap}"]
    assert gaps(tmp_path, "", command=command, reference=None, spec=f"{SPEC} {mention}") == []


def test_javascript_go_and_c_tests_are_read_too(tmp_path):
    tests = {
        "tests/a.js": "require('fs');\nconst { add, round: r } = require('/app/lib/index.js');\n// /app/no\n",
        "tests/b_test.go": 'import (\n\t"testing"\n\t"example.test/calc"\n)\nvar _ = calc.Sum(testing.Short())\n',
        "tests/c.c": '#include <stdio.h>\n#include "api.h"\n#include "own.h"\n',
        "tests/own.h": "",
    }
    reference = {"lib/index.js": "round", "go.mod": "module example.test/calc", "a.go": "Sum Short", "inc/api.h": ""}
    assert gaps(tmp_path, tests, reference=reference, command="true") == [
        "a.js:2 lib/index.js",
        "a.js:2 round",
        "b_test.go:3 example.test/calc",
        "b_test.go:5 Sum",
        "c.c:2 api.h",
    ]


@given(st.lists(st.sampled_from(["import ", "a", ".", "(", ")", "'", '"', "/app/", "\n", "=", "[", "]", " / ", "\0"])))
def test_no_text_makes_the_readers_fail(pieces):
    text = "".join(pieces)
    found = [
        *needs.of_command(text, 1),
        *(need for name in ("a.py", "a.js", "a.go") for need in needs.of_file(name, text)),
    ]
    assert all(need.text and 1 <= need.line <= text.count("\n") + 1 for need in found)

import io
import tarfile
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbrun.case import Denylist
from cbrun.trial.denylist import BLOCK, MAX_SOURCE_BYTES, fix_request, install_warnings, scan

TOKENS = ("acme", "acme_sum", "big.sum", "tomllib", "parse", "@corp/sum", "example.org/corp/sum", "corp/", "corp::")
BANS = Denylist(install_ban=("acme-dist",), import_ban=TOKENS)


def pack(folder, files, links=()):
    with tarfile.open(folder / "workspace.tar.gz", "w:gz", compresslevel=1) as archive:
        for name, text in files.items():
            data = text.encode() if isinstance(text, str) else text
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
        for name, target in links:
            info = tarfile.TarInfo(f"./{name}")
            info.type, info.linkname = tarfile.SYMTYPE, str(target)
            archive.addfile(info)
    return folder / "workspace.tar.gz"


def places(folder, files, links=()):
    return [(f.file, f.line) for f in scan(pack(folder, files, links), BANS) if f.proof]


FOUND = {
    "a.py": [
        "import acme",
        "import os, acme.sub as s",
        "from acme import x as y",
        "from acme.sub import *",
        "from big import sum",
        "import big . sum",
        "import tomllib",
        "import other._vendor.acme",
        "from pip._vendor import acme",
        "x = 1; import acme_sum",
        "if True: import acme",
        "importlib.import_module('acme.sub')",
        'import importlib as i; i.import_module(name="acme")',
        "from importlib import import_module as load; load('acme')",
        "load = importlib.import_module; load(r'acme')",
        "__import__('''acme''', fromlist=['x'])",
    ],
    "a.js": [
        "import a from 'acme'",
        'import * as a from "acme/lib/x.js"',
        "import '@corp/sum'",
        "export {a as b} from 'acme'",
        "const a = require('acme')",
        "await import(`acme`)",
        "import(/* lazily */ 'acme')",
        "const load = createRequire(import.meta.url); load('acme')",
        "const r = require; r('acme')",
        "require('node:acme')",
        "require('../node_modules/acme/index.js')",
        "require('corp/thing')",
    ],
    "a.ts": ["import type {A} from 'acme'", "import a = require('acme')", "let a = <A>await import('acme')"],
    "a.tsx": ["import A from 'acme'; const a = <A b='c' />"],
    "a.go": ['import "example.org/corp/sum"', 'import ("fmt"; s "example.org/corp/sum/v2")', "import _ `x.io/corp/y`"],
    "a.c": ["#include <acme.h>", '#  include "acme/core.h"', "#include <corp/x.h>"],
    "a.cpp": [
        "#include <acme/core.hpp>",
        "int f() { return corp::sum(1); }",
        "int f() { return ::corp::sum(1); }",
        "using namespace corp;",
        "namespace c = corp;",
        "namespace c = corp::inner;",
        "using corp::sum;",
        "std::vector<corp :: Item> items;",
        "#define SUM corp::sum",
    ],
    "a.rs": [
        "use acme::Sum;",
        "use acme as a;",
        "use {std::fmt, acme::Sum};",
        "use ::acme::{a, b};",
        "use acme::*;",
        "extern crate acme_sum as s;",
        "fn f() { corp::sum(1); }",
        'fn f() { println!("{}", acme::sum(1)); }',
        "#[derive(acme::Sum)] struct A;",
    ],
}
INNOCENT = {
    "a.py": [
        "# import acme",
        "'''\nimport acme\n'''",
        "text = 'import acme'; print('acme')",
        "import acme2, my_acme, acme_summary",
        "from . import acme",
        "from .acme import x",
        "import json as acme",
        "from ast import parse",
        "import urllib.parse",
        "from big import product",
        "importlib.import_module('.acme', __package__)",
        "importlib.import_module('json', 'acme')",
    ],
    "a.js": [
        "// import a from 'acme'",
        "/* require('acme') */",
        "const text = `require('acme')`; log('acme')",
        "require('acme-extra'); require('@types/acme'); require('./acme'); require('./corp/x')",
        "import acme from 'other'",
    ],
    "a.go": ['// import "example.org/corp/sum"', 'var s = "example.org/corp/sum"', 'import "x.io/bigcorp/y"'],
    "a.c": ["/* #include <acme.h> */", "#include <acmeish.h>", 'char *s = "#include <acme.h>";'],
    "a.cpp": [
        "// corp::sum",
        'auto s = R"(corp::sum)";',
        "int corp = bigcorp::sum(mine::corp::x);",
        '#define S "corp::sum"',
        "namespace corp { int sum; }\nint a = corp::sum;",
        "namespace corp::inner { int sum; }\nint a = corp::inner::sum;",
        "int a = acme::sum;",
    ],
    "a.rs": [
        "/// use acme::Sum;",
        'const S: &str = "acme::Sum";',
        "use acme_extra::Sum;",
        "mod acme; use acme::Sum;",
        "use crate::acme; fn f() { acme::sum() }",
        "use std::{io, acme::Sum};",
        "use other as acme; fn f() { acme::sum() }",
        "fn f(acme: u8) -> u8 { acme }",
    ],
}


def each(table):
    return [(name, code) for name, codes in table.items() for code in codes]


@pytest.mark.parametrize(("name", "code"), each(FOUND))
def test_a_banned_import_is_found_with_its_file_and_line(tmp_path, name, code):
    assert places(tmp_path, {f"src/{name}": f"\n\n{code}\n"}) == [(f"src/{name}", 3)]


@pytest.mark.parametrize(("name", "code"), each(INNOCENT))
def test_comments_strings_and_look_alikes_are_not_findings(tmp_path, name, code):
    assert places(tmp_path, {name: code + "\n"}) == []


@pytest.mark.parametrize(
    "files",
    [
        {"acme/__init__.py": "from acme.core import x", "tests/test_a.py": "import acme"},
        {"src/tomllib/__init__.py": "", "tests/test_a.py": "import tomllib"},
        {"acme.py": "", "main.py": "__import__('acme')", "six-1.0.dist-info/RECORD": ""},
        {"mine/__init__.py": "import mine.acme", "mine/acme.py": ""},
        {"libs/core/mine/__init__.py": "", "libs/core/mine/acme.py": "", "tests/a.py": "from mine.acme import x"},
        {"package.json": '{"name": "acme"}', "test/a.js": "require('acme/x')"},
        {"go.mod": "module example.org/corp/sum\n", "x/x.go": "", "a.go": 'import "example.org/corp/sum/x"\n'},
        {"include/acme/core.h": "", "src/a.c": "#include <acme/core.h>\n"},
        {"include/corp/x.hpp": "namespace corp {}", "src/a.cpp": '#include "../include/corp/x.hpp"\ncorp::A a;'},
        {"Cargo.toml": '[package]\nname = "acme-sum"\n', "tests/a.rs": "use acme_sum::Sum;"},
        {"src/lib.rs": "mod acme;", "src/a.rs": "use super::*; fn f() { acme::sum() }"},
    ],
)
def test_the_solutions_own_package_may_have_a_banned_name(tmp_path, files):
    assert places(tmp_path, files) == []


@pytest.mark.parametrize(
    ("file", "code", "others"),
    [
        ("a.py", "import acme", {"vendor/acme/__init__.py": ""}),
        ("a.py", "import acme", {"acme/__init__.py": "", "acme_dist-1.0.dist-info/RECORD": ""}),
        ("a.py", "import tomllib", {"docs/tomllib.py": "", "tomllib/notes.py": ""}),
        ("mine/tomllib.py", "import tomllib", {"mine/__init__.py": ""}),
        ("mine/a.py", "from ._vendor import acme", {"mine/__init__.py": "", "mine/_vendor/acme.py": ""}),
        ("a.js", "require('acme')", {"package.json": '{"name": "acme"}', "node_modules/acme/package.json": "{}"}),
        ("a.go", 'import "example.org/corp/sum"\n', {"go.mod": "module example.org\n"}),
        ("a.c", "#include <acme.h>\n", {"third_party/acme.h": ""}),
        ("a.cpp", "corp::A a;", {"vendor/x.hpp": "namespace corp {}"}),
        ("src/a.rs", "use acme::Sum;", {"src/lib.rs": "mod acme;"}),
    ],
)
def test_a_copy_or_a_decoy_of_the_same_name_is_not_the_solutions_own(tmp_path, file, code, others):
    assert places(tmp_path, {file: code, **others}) == [(file, 1)]


def test_environments_and_build_output_are_skipped(tmp_path):
    folders = (".venv/x", "a/node_modules", "dist", "build", ".git", "env/lib/python3.11/site-packages/pip")
    assert places(tmp_path, {f"{folder}/a.py": "import acme" for folder in folders}) == []


def test_a_link_is_neither_followed_nor_taken_for_a_package(tmp_path):
    (tmp_path / "outside.py").write_text("import acme")
    links = [("b.py", tmp_path / "outside.py"), ("acme.py", "/usr/lib/acme.py")]
    assert places(tmp_path, {"a.py": "import acme"}, links) == [("a.py", 1)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.py", b"\xef\xbb\xbf# one\r\nimport acme\r\n"),
        ("a.py", b"# one\rimport acme\r"),
        ("a.py", b"# caf\xe9\nimport acme\n"),
        ("a.py", b"print 'two' ?\nimport acme\ndef broken(:\n"),
        ("bin/tool", b"#!/usr/bin/env python3\nimport acme\n"),
        ("bin/tool", b"#!/usr/bin/env node\nrequire('acme')\n"),
    ],
)
def test_files_are_read_as_they_are_really_saved(tmp_path, name, content):
    assert places(tmp_path, {name: content}) == [(name, 2)]


def test_a_name_split_between_two_reads_is_found(tmp_path):
    code = "#" * (BLOCK - 512 - len("\nimport ac")) + "\nimport acme"
    assert places(tmp_path, {"a.py": code}) == [("a.py", 2)]


def test_a_file_too_large_to_parse_asks_for_review_in_flat_memory(tmp_path):
    archive = pack(tmp_path, {"data.bin": bytes(60 << 20), "a.py": "\n" * 5 * MAX_SOURCE_BYTES + "import acme"})
    tracemalloc.start()
    findings = scan(archive, BANS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [(f.file, f.proof) for f in findings] == [("a.py", False)]
    assert peak < 10 << 20


@given(st.sampled_from(list(FOUND)), st.lists(st.sampled_from([*"\"'`(){}<>;#\\\n\0é ", "acme", "corp::", "import"])))
def test_no_source_breaks_the_scan(tmp_path_factory, name, pieces):
    code = "".join(pieces)
    found = places(tmp_path_factory.mktemp("scan"), {name: code})
    assert all(1 <= line <= code.count("\n") + 1 for _, line in found)


def test_the_fix_request_cites_each_finding(tmp_path):
    request = fix_request(scan(pack(tmp_path, {"a\x1b.py": "\nimport acme.sub"}), BANS))
    assert 'a\\x1b.py:2: imports "acme.sub", and "acme" is on the denylist' in request


def test_install_warnings_ignore_what_else_is_in_the_log():
    log = b"pip acme\n\x1b[2J\xff junk\npip acme\n"
    assert install_warnings(log) == ("pip refused to install acme, which is on the denylist.",)

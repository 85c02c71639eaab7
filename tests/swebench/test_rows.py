import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct
from support import write_files

from cbrun.benchmarks import load
from cbrun.benchmarks.rows import image_name, read_rows
from cbrun.case import Source
from cbrun.errors import InputError

ROWS = [{"instance_id": "a-1", "text": "é\u2028\r\n"}, {"instance_id": "b-2", "text": "}"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CARD = "---\nconfigs:\n- config_name: default\n  data_files:\n  - {split: test, path: held/t-*}\n---\n# Rows\n"


class Row(Struct):
    instance_id: str
    text: str


def read(location, **source):
    return [vars_of(row) for row in read_rows(Source(location=str(location), **source), Row)]


def vars_of(row):
    return {"instance_id": row.instance_id, "text": row.text}


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.rstrip("\n"),
        "\ufeff\r\n" + LINES.replace("\n", "\r\n  \r\n"),
        LINES.encode("utf-16"),
        "\ufeff" + LINES + "\ufeff" + LINES,
        json.dumps(ROWS),
        json.dumps(ROWS, indent=0),
        json.dumps({row["instance_id"]: {"text": row["text"]} for row in ROWS}, indent=2),
    ],
)
@pytest.mark.parametrize("name", ["rows.jsonl", "ROWS.JSON"])
def test_every_way_of_saving_rows_reads_the_same(tmp_path, content, name):
    assert read(write_files(tmp_path, {name: content}) / name) == ROWS


@given(st.lists(st.text(), min_size=1, max_size=4))
def test_any_text_survives(tmp_path_factory, texts):
    rows = [{"instance_id": f"r{number}", "text": text} for number, text in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    assert read(path) == rows


def test_parquet_and_a_hub_folder_are_read_by_split(tmp_path):
    write_files(tmp_path, {"README.md": CARD, "held/other.jsonl": "not JSON"})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "held/t-0.parquet")
    assert read(tmp_path / "held/t-0.parquet") == read(tmp_path) == ROWS
    with pytest.raises(InputError, match=r'no split "tset"\. Did you mean "test"'):
        read(tmp_path, split="tset")


def test_a_hub_name_downloads_only_its_split(tmp_path):
    held, asked, commit = {"README.md": CARD, "held/t-0.jsonl": LINES, "held/train.jsonl": "{}"}, [], "a" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition(f"/resolve/{commit}/")[2]
            asked.append(name)
            listed = [{"type": "file", "path": n, "size": len(t.encode()), "oid": "b" * 40} for n, t in held.items()]
            info = {"id": "org/rows", "sha": commit, "siblings": [{"rfilename": name} for name in held]}
            body = (held[name] if name else json.dumps(listed if "/tree/" in self.path else info)).encode()
            self.send_response(200)
            for header in (("Content-Length", len(body)), ("X-Repo-Commit", commit), ("ETag", f'"{len(body)}"')):
                self.send_header(*header)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    script = "from cbrun.benchmarks.rows import *; print(*data_files('org/rows', 'test'), end='')"
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}
        done = subprocess.run([sys.executable, "-c", script], env=os.environ | hub, capture_output=True, text=True)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    assert read(done.stdout) == ROWS
    assert "held/train.jsonl" not in asked


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES + '\n{"instance_id": "c"}', 'line 4: .*missing required field "text"'),
        (LINES + '{"instance_id": "c", "text": [1]}', 'line 3: text: Expected "str"'),
        ('{"instance_id": "c", "te\n' + LINES, r"line 1: not valid JSON: .*\(column"),
        (LINES + "[]", 'line 3: Expected "object"'),
        (LINES + '{"instance_id": "A-1", "text": ""}', "line 3: instance_id: .* also the id of .*line 1"),
        ('{"instance_id": "../up", "text": ""}', "line 1: instance_id: '../up' is no usable id"),
        ("\n", "holds no"),
    ],
)
def test_a_bad_row_is_named_even_if_it_is_not_selected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(write_files(tmp_path, {"rows.jsonl": content}) / "rows.jsonl", n_limit=1)


def test_a_missing_file_is_not_taken_for_a_hub_name():
    with pytest.raises(InputError, match="no such file"):
        read("data/rows.jsonl")


def test_an_image_template_keeps_capitals_only_in_the_tag():
    assert image_name("host:5000/{id}", {"id": "A__b"}) == "host:5000/a__b"
    assert image_name("mine/{id}:{id}", {"id": "A__b"}) == "mine/a__b:A__b"
    for template, message in (("{idd}", 'Did you mean "id"'), ("--rm {id}", "not a name")):
        with pytest.raises(InputError, match=message):
            image_name(template, {"id": "a"})


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("FAIL_TO_PASS", "[oops"),
        ("PASS_TO_PASS", '{"a": 1}'),
        ("PASS_TO_PASS", None),
        ("version", 2.3),
        ("version", "99"),
        ("repo", "pallets/flasq"),
        ("base_commit", "abc; reboot"),
        ("problem_statement", " "),
        ("test_patch", "no diff"),
        ("test_patch", "--- a/x\n+++ b/x\n@@ -1,5 +1,5 @@\n-a\n"),
        ("eval_script", "pytest"),
        ("log_parser", "parse_log_carbon"),
    ],
)
def test_a_malformed_swebench_row_is_named_by_line_and_field(dataset, row, field, value):
    location = dataset(row, row | {"instance_id": "b-2", field: value})
    with pytest.raises(InputError, match=f"rows.jsonl: line 2: {field}"):
        load(Source(benchmark="swebench", location=location))


def test_five_of_2000_rows_load_without_the_slow_imports(dataset, row):
    location = dataset(*(row | {"instance_id": f"Org__repo-{number}"} for number in range(2000)))
    script = """import pickle, sys
from cbrun.benchmarks import load
from cbrun.case import Source
cases = load(Source(benchmark="swebench", location=sys.argv[1], n_limit=5))
print(*(case.image.name for case in cases if case.hashes()), {"datasets", "modal"} & {*sys.modules})
assert [case.hashes() for case in pickle.loads(pickle.dumps(cases))] == [case.hashes() for case in cases]
"""
    out = subprocess.run([sys.executable, "-c", script, location], capture_output=True, text=True, check=True).stdout
    assert out.split() == [*(f"swebench/sweb.eval.x86_64.org_1776_repo-{n}:latest" for n in range(5)), "set()"]


def test_the_swebench_package_does_not_load_a_dotenv_file(tmp_path):
    write_files(tmp_path, {".env": "OPENAI_API_KEY=made-up\n"})
    script = "import os; from cbrun.benchmarks.swebench_package import harness; harness('utils'); print(*os.environ)"
    out = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert "PATH" in out
    assert "OPENAI_API_KEY" not in out

"""Resources of the image and assets of the tests, from a server of the test's own."""

import io
import pickle
import zipfile

import pytest
from support import ADD_TESTS, PYTHON_INSTALL, make_case

from cbrun.benchmarks import load
from cbrun.case import Source
from cbrun.errors import CannotRun


def zipped(contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, body in contents.items():
            archive.writestr(zipfile.ZipInfo(name), body, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def case_with(root, *, assets=(), resources=(), files=None, **more):
    listed = {"milestones/final/test_assets.json": {"assets": assets}}
    listed["source/env/resources.json"] = {"destination": "/opt/data", "resources": resources}
    make_case(root, files=listed | (files or {}), **more)
    return load(Source(location=str(root)))[0]


def contents(bundle):
    return {entry.path: entry.read() for entry in bundle.entries}


def test_a_download_waits_until_it_is_needed_and_happens_once(tmp_path, site):
    asset = site.offer("big.bin", b"data") | {"path": "tests/data/big.bin"}
    resource = site.offer("words.zip", zipped({"en/a.txt": "a"})) | {"directory": "words"}
    case = case_with(tmp_path / "cases", assets=[asset], resources=[resource])
    assert pickle.loads(pickle.dumps(case)).hashes() == case.hashes()
    assert site.requests == []
    case.preflight()
    assert contents(case.steps[0].grading.files)["tests/final/tests/data/big.bin"] == b"data"
    assert contents(case.image.context)["resources/opt/data/words/en/a.txt"] == b"a"
    assert site.requests == ["/big.bin", "/words.zip"]
    changed = case_with(tmp_path / "cases", assets=[asset | site.offer("big.bin", b"new")], resources=[resource])
    assert changed.hashes()["tests"] != case.hashes()["tests"]


def test_a_damaged_cache_is_fetched_again(tmp_path, site):
    asset = site.offer("a", b"right") | {"path": "a"}
    case_with(tmp_path / "cases", assets=[asset]).preflight()
    (tmp_path / "cache/downloads" / asset["sha256"]).write_bytes(b"wrong")
    assert contents(case_with(tmp_path / "cases", assets=[asset]).steps[0].grading.files)["tests/final/a"] == b"right"


@pytest.mark.parametrize(
    ("served", "said"),
    [
        (b"DATA", "size and sha256"),
        (b"data" * 9, "size and sha256"),
        (None, "404"),
        ("plain", "unknown url type: http"),
    ],
)
def test_a_wrong_download_stops_the_case_before_its_solve_and_is_not_kept(tmp_path, site, served, said):
    asset = site.offer("a", b"data") | {"path": "a"}
    site.pages["/a"] = asset["url"].replace("https", "http") if served == "plain" else served
    with pytest.raises(CannotRun, match=said):
        case_with(tmp_path / "cases", assets=[asset]).preflight()
    assert not (tmp_path / "cache/downloads" / asset["sha256"]).exists()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"url": "http://127.0.0.1/a"}, "assets[0].url"),
        ({"sha256": "../../a"}, "assets[0].sha256"),
        ({"path": "../a"}, 'assets[0].path: "../a" leaves its folder'),
        ({"path": "tests/F01_add.py"}, "is there already"),
    ],
)
def test_a_bad_asset_entry_is_named(tmp_path, change, said):
    asset = {"url": "https://127.0.0.1/a", "sha256": "0" * 64, "size": 1, "path": "a"}
    assert said in case_with(tmp_path, assets=[asset | change]).reason


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (zipped({"../out": "x"}), "leaves its folder"),
        (zipped({"a": "0" * 9999}), "unpacked_size"),
        (b"text", "unzipped"),
    ],
    ids=["outside", "larger", "no zip"],
)
def test_an_archive_must_be_what_its_entry_says(tmp_path, site, body, said):
    case = case_with(tmp_path / "cases", resources=[site.offer("r", body) | {"directory": "r"}])
    with pytest.raises(CannotRun, match=said):
        contents(case.image.context)


RECIPE_TESTS = """
import importlib.util, json, pathlib


def test_what_the_recipe_left():
    data = pathlib.Path("/opt/data")
    assert (data / "seen-by-install").read_text() == "from the zip, plain"
    assert json.loads((data / "resources.json").read_text())["destination"] == "/opt/data"
    assert not pathlib.Path("/env-assets").exists()
    assert (pathlib.Path(__file__).parent / "data/big.bin").read_text() == "asset"


def test_banned_packages_are_gone_and_others_stay():
    assert not importlib.util.find_spec("acme_sum") and importlib.util.find_spec("acme_tools")
"""
INSTALL = """shopt -q login_shell || exit 1
cat /opt/data/words/a.txt /opt/data/raw/b.txt > /opt/data/seen-by-install
python3 -m pip install --break-system-packages --no-index /env-assets/*.whl
"""


def wheel(name):
    info = f"{name}-1.dist-info"
    metadata = {f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n", f"{info}/RECORD": ""}
    tags = {f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}
    return {f"source/env/{name}-1-py3-none-any.whl": zipped({f"{name}.py": ""} | metadata | tags)}


@pytest.mark.slow
def test_a_recipe_with_an_installer_resources_assets_and_bans_runs(cbrun, site):
    resources = [
        site.offer("words.zip", zipped({"a.txt": "from the zip, "})) | {"directory": "words"},
        site.offer("b.txt", b"plain") | {"directory": "raw", "archive": "none"},
    ]
    files = {"source/env/install.sh": INSTALL.replace("\n", "\r\n"), **wheel("acme_sum"), **wheel("acme_tools")}
    case = case_with(
        cbrun.cases,
        assets=[site.offer("big.bin", b"asset") | {"path": "tests/data/big.bin"}],
        resources=resources,
        files=files | {"source/denylist.json": {"ecosystem": "pip", "install_ban": ["Acme-Sum[fast]", "acme/sum"]}},
        install=f"{PYTHON_INSTALL} python3-pip\n. /env-assets/install.sh",
        tests={"tests/F01.py": ADD_TESTS + RECIPE_TESTS},
    )
    # Only this process trusts the server, so it fills the cache for the command.
    case.preflight()
    contents(case.image.context)
    trial = cbrun.trial("--backend", "oracle")
    assert (trial["reward"], trial["tests_passed"]) == (1, 4), trial["reason"]

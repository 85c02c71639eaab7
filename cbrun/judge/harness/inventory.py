"""The tests that the hidden files plainly define. With no reference solution, it is the only check on what ran."""

from __future__ import annotations

import re

DEFINITIONS = {
    "go": r"(?m)^func (Test(?![a-z]|Main\b)\w*)\(",
    "js": r"""(?m)^[ \t]*(?:await )?(?:t\.)?(?:test|it)\(\s*(?:"([^"\\#\n]+)"|'([^'\\#\n]+)')\s*,""",
}


def never_ran(paths: list[str], tests: list[dict]) -> list[str]:
    ran = {part for test in tests for part in test["id"].split("::")}
    ran |= {part for test in tests for part in test["id"].partition("[")[0].split("::")}
    missing = []
    for path in paths:
        with open(path, "rb") as file:
            source = file.read()
        suffix = path.rpartition(".")[2]
        if suffix == "py":
            names = _python_tests(source, path, tests)
        else:
            pattern = DEFINITIONS.get("js" if suffix in ("js", "mjs", "cjs", "ts", "mts") else suffix, "(?!)")
            text = re.sub(r"(?s)/\*.*?\*/", "", source.decode(errors="replace"))
            names = [found[found.lastindex or 0] for found in re.finditer(pattern, text)]
            names = [name for name in names if name not in ran]
        missing += [f"{name} in {path}" for name in names]
    return missing


def _python_tests(source: bytes, path: str, tests: list[dict]) -> list[str]:
    """The file's tests that did not run. A method may run in a subclass anywhere, so its name alone is looked for."""
    ids = [test["id"].partition("[")[0] for test in tests]
    anywhere = {name.rpartition("::")[2] for name in ids}
    here = {name.rpartition("::")[2] for name in ids if path.endswith("/" + name.partition("::")[0])}
    if {name.decode() for name in re.findall(rb"def\s+(test\w*)", source)} <= here or b"__test__" in source:
        return []
    import ast

    def defined(body: list[ast.stmt]) -> list[str]:
        functions = [node for node in body if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))]
        tested = [node for node in functions if not any("fixture" in ast.dump(mark) for mark in node.decorator_list)]
        return [node.name for node in tested if node.name.startswith("test")]

    try:
        body = ast.parse(source).body
    except SyntaxError:  # The tests' Python is newer than the judge's.
        return []
    if path.endswith("/conftest.py"):
        return []
    missing = [name for name in defined(body) if name not in here]
    for node in body:
        if isinstance(node, ast.ClassDef) and (
            node.name.startswith("Test") or "TestCase" in str([*map(ast.dump, node.bases)])
        ):
            missing += [f"{node.name}.{name}" for name in defined(node.body) if name not in anywhere]
    return missing

"""The rules of the layout, read from the source."""

import ast

from support import ROOT

PACKAGE = ROOT / "cbrun"
SHIPPED = ("cases", "templates", "dockerfiles")
LAYERS = [
    {"cli"},
    {"runs"},
    {"trial", "report", "benchmarks", "scripted"},
    {"judge"},
    {"images"},
    {"agents", "agent_hooks"},
    {"case", "runfolder"},
    {"docker", "render", "bundle", "records"},
]
"""Each may import only from the lines below it. A module that is on no line is below them all."""
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}

MODULES = {
    path.relative_to(PACKAGE): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
    if path.relative_to(PACKAGE).parts[0] not in SHIPPED
}


def imports(tree):
    """Also those inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def edges():
    for path, tree in MODULES.items():
        for name in imports(tree):
            if name.startswith("cbrun.") and name.split(".")[1] != (own := path.parts[0].removesuffix(".py")):
                yield path, own, name.split(".")[1]


def test_imports_run_one_way():
    found, bottom = list(edges()), len(LAYERS)
    assert {own for _, own, _ in found} >= {"cli", "runs", "trial", "judge", "images"}
    assert [(str(path), used) for path, own, used in found if RANK.get(used, bottom) < RANK.get(own, bottom)] == []


def test_reports_read_run_folders_and_nothing_else():
    used = {used for _, own, used in edges() if own == "report"}
    assert "runfolder" in used
    assert not used & {"docker", "images", "judge", "trial", "benchmarks"}


def test_a_trial_does_not_know_which_benchmark_it_runs():
    assert {own for _, own, used in edges() if used == "benchmarks"} == {"cli", "runs"}


def test_only_render_touches_jinja():
    users = {str(path) for path, tree in MODULES.items() for name in imports(tree) if name.startswith("jinja2")}
    assert users == {"render.py"}


def names_docker_as_a_program(node):
    """As in `local["docker"]`, `["docker", "ps"]`, `which("docker")`, `system("docker ps")` and `sh.docker`."""
    match node:
        case ast.Attribute(value=ast.Name(id="sh" | "cmd"), attr="docker"):
            return True
        case ast.Subscript(slice=ast.Constant(value="docker")) | ast.List(elts=[ast.Constant(value="docker"), *_]):
            return True
        case ast.Call(func=function, args=[ast.Constant(value=str(line)), *_]) if line.split()[:1] == ["docker"]:
            return ast.unparse(function).rpartition(".")[2] in ("which", "Command", "Popen", "run", "system")
    return False


def test_only_the_docker_module_starts_docker():
    users = {str(path) for path, tree in MODULES.items() if any(map(names_docker_as_a_program, ast.walk(tree)))}
    assert users == {"docker.py"}

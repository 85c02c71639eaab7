"""What hidden tests seem to need from /app, read from their text. Nothing here runs them, so all of it is inferred."""

import ast
import re
import shlex
import sys
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Kind = Literal["module", "name", "file", "build file"]


class Need(NamedTuple):
    kind: Kind
    text: str
    line: int
    root: str = ""
    """The top-level Python module that it comes from, which the environment may turn out to provide."""
    sure: bool = True
    """If not, it counts only where the reference solution has it too."""


BUILD_FILES = {
    "make": "Makefile",
    "cmake": "CMakeLists.txt",
    "npm": "package.json",
    "cargo": "Cargo.toml",
    "go": "go.mod",
    "zig": "build.zig",
    "mvn": "pom.xml",
    "tox": "tox.ini",
    "pip": "pyproject.toml",
}
LAUNCHERS = re.compile(r"(ba)?sh|python[\d.]*|node|cd|source|\.")
BUILTIN_NAMES = {name for kind in (str, bytes, int, float, list, dict, set, Exception, type) for name in dir(kind)}
APP_PATH = re.compile(
    r"(?:(?<![\w./-])/app|\$\{?CODING_BENCH_WORKSPACE\}?|(?<=file://)/app)/([\w./+-]*[\w+])(?![\w./+-]*[{%$*])"
)
SCRIPT_IMPORT = re.compile(
    r"(?:import|const|let|var)\s+(?:\w+\s*,\s*)?(?:\{([\w\s,:$]*)\}|(?:\*\s*as\s+)?(\w+))\s*"
    r"(?:from|=\s*(?:require|await\s+import)\()[^\n;]{0,200}?(?:/app\b|WORKSPACE|\bAPP\b)"
)


def of_file(path: str, text: str) -> Iterator[Need]:
    if path.endswith(".py"):
        yield from _Python(text).needs()
        return
    # Blank the comment lines, and keep the line numbers.
    text = re.sub(r"(?m)^[ \t]*(//|/?\*|#(?!include)).*", "", text)
    for number, line in enumerate(text.split("\n"), 1):
        yield from (Need("file", match[1], number) for match in APP_PATH.finditer(line))
        if header := re.match(r'\s*#include\s*"([^"]+)"', line):
            yield Need("file", header[1], number)
    yield from _script_names(text)
    if path.endswith(".go"):
        for match in re.finditer(r'(?m)^(?:import)?[ \t]*(?:(\w+) )?"([\w./-]+)"$', text):
            yield Need("module", match[2], text.count("\n", 0, match.start(2)) + 1, sure=False)
            yield from _members(text, match[1] or match[2].rpartition("/")[2], match[2])


def of_command(command: str, line: int) -> Iterator[Need]:
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return
    argv: list[str] = []
    for word in [*words, ";"]:
        name, _, value = word.partition("=")
        if not word.strip(";&|()"):
            yield from _of_argv(argv, line)
            argv = []
        elif argv or not (value and name.isidentifier()):
            argv.append(word)
        elif name.endswith("PATH"):
            folders = (part.removeprefix("/app/") for part in value.split(":"))
            yield from (Need("file", folder, line) for folder in folders if re.match(r"(\./)?\w", folder))


def _of_argv(argv: Sequence[str], line: int, *, in_app: bool = True) -> Iterator[Need]:
    """`in_app`: the command is known to start in the workspace."""
    for index, word in enumerate(argv):
        before, rest = argv[index - 1] if index else "", argv[index + 1 : index + 3]
        if before in (">", ">>"):
            continue
        if word in BUILD_FILES and before in ("", "-m"):
            if word != "pip" or {".", "/app"} & set(rest):
                yield Need("build file", BUILD_FILES[word], line, sure=in_app and word not in ("go", "zig"))
        elif before == "-m" and argv[0].startswith("python") and re.fullmatch(r"[\w.]+", word):
            yield Need("module", word, line, word.partition(".")[0])
        elif match := APP_PATH.match(word):
            yield Need("file", match[1], line)
        elif re.fullmatch(r"(\./)?\w[\w./+-]*", word) and (index or "/" in word):
            runs_it = not index or bool(LAUNCHERS.fullmatch(before))
            yield Need("file", word, line, sure=in_app and runs_it)


def _script_names(text: str) -> Iterator[Need]:
    """What JavaScript takes from a module of the workspace."""
    for match in SCRIPT_IMPORT.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        yield from (Need("name", name, line) for name in re.findall(r"(?:^|,)\s*([\w$]+)", match[1] or ""))
        if match[2]:
            yield from _members(text, match[2])


def _members(text: str, owner: str, root: str = "") -> Iterator[Need]:
    for number, line in enumerate(text.split("\n"), 1):
        for name in re.findall(rf"""(?<![\w./'"]){re.escape(owner)}\.(\w+)""", line):
            yield Need("name", name, number, root, sure=False)


class _Python:
    """Follows, by name and without regard to scope, what came from an import and which paths lie in /app."""

    def __init__(self, text: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            tree = ast.Module([], [])
        self.nodes = sorted(self._required(tree), key=lambda node: getattr(node, "lineno", 0))
        self.imported: dict[str, str] = {}
        self.made: dict[str, str] = {}
        self.paths: dict[str, str] = {}

    @staticmethod
    def _required(tree: ast.AST) -> Iterator[ast.AST]:
        """Every node but docstrings, imports that may fail, and those that only a type checker sees."""
        pending = [tree]
        while pending:
            yield (node := pending.pop())
            unused: list[ast.AST] = []
            if isinstance(node, ast.Try) and any(_forgives_imports(handler) for handler in node.handlers):
                unused += [each for each in node.body if isinstance(each, ast.Import | ast.ImportFrom)]
            elif isinstance(node, ast.If) and _dotted(node.test).endswith("TYPE_CHECKING"):
                unused += node.body
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                continue
            pending += [child for child in ast.iter_child_nodes(node) if child not in unused]

    def needs(self) -> Iterator[Need]:
        for node in self.nodes:
            yield from self._bind(node)
        for node in self.nodes:
            yield from self._use(node)

    def _bind(self, node: ast.AST) -> Iterator[Need]:
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            for alias in node.names:
                module = getattr(node, "module", None) or alias.name
                if (root := module.partition(".")[0]) in sys.stdlib_module_names:
                    continue
                self.imported[alias.asname or alias.name.partition(".")[0]] = root
                yield Need("module", module, node.lineno, root)
                if isinstance(node, ast.ImportFrom) and alias.name != "*":
                    yield Need("name", alias.name, alias.lineno, root)
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                self._remember(_dotted(target), node.value)
        elif isinstance(node, ast.AnnAssign):
            self._remember(_dotted(node.target), node.value)
        elif isinstance(node, ast.With):
            for item in node.items:
                name, value = _dotted(item.optional_vars), item.context_expr
                if isinstance(value, ast.Call) and value.args and _dotted(value.func).lower().endswith("raises"):
                    self._remember(f"{name}.value", value.args[0])
                    self._remember(f"{name}.exception", value.args[0])
                else:
                    self._remember(name, value)
        elif isinstance(node, ast.FunctionDef):
            # A fixture or a helper stands for what it returns.
            last = node.body[-1].value if isinstance(node.body[-1], ast.Expr) else node.body[-1]
            if isinstance(last, ast.Return | ast.Yield):
                self._remember(node.name, last.value)

    def _remember(self, name: str, value: ast.AST | None) -> None:
        if name and (path := self._path(value)) is not None:
            self.paths[name] = path
        elif name and (module := _module_named(value)):
            self.imported[name] = module.partition(".")[0]
        elif name and (root := self._root(value)):
            self.made[name] = root

    def _use(self, node: ast.AST) -> Iterator[Need]:
        line = getattr(node, "lineno", 0)
        if isinstance(node, ast.Attribute) and (root := self._root(node.value)):
            direct = isinstance(node.value, ast.Name) and node.value.id in self.imported
            if not node.attr.startswith("__") and (direct or node.attr not in BUILTIN_NAMES):
                yield Need("name", node.attr, line, root, sure=direct)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from (Need("file", match[1], line) for match in APP_PATH.finditer(node.value))
            # A string may be a program for another process, or only data.
            inner = [*_script_names(node.value)]
            if re.search(r"(?m)^[ \t]*(from \S+ )?import ", node.value):
                inner += [need._replace(sure=False) for need in _Python(textwrap.dedent(node.value)).needs()]
            yield from (need._replace(line=min(line + need.line - 1, node.end_lineno or line)) for need in inner)
        elif isinstance(node, ast.List) and node.elts:
            argv = ["python" if _dotted(each) == "sys.executable" else _text(each) or "?" for each in node.elts]
            if argv[0] in BUILD_FILES or argv[0].startswith("./") or LAUNCHERS.fullmatch(argv[0]):
                yield from _of_argv(argv, line, in_app=False)
        elif isinstance(node, ast.Call):
            if root := self._root(node.func):
                yield from (Need("name", each.arg, line, root, sure=False) for each in node.keywords if each.arg)
            if module := _module_named(node):
                yield Need("module", module, line, module.partition(".")[0])
            if _dotted(node.func) in ("open", "Path") and node.args and re.match(r"[\w.]", path := _text(node.args[0])):
                yield Need("file", path, line, sure=False)
        if isinstance(node, ast.BinOp | ast.Call) and (path := self._path(node)):
            yield Need("file", path.strip("/"), line)

    def _root(self, node: ast.AST | None) -> str | None:
        """The top-level module that an expression's value comes from."""
        while isinstance(node, ast.Attribute | ast.Call | ast.Name):
            if found := self.imported.get(name := _dotted(node)) or self.made.get(name):
                return found
            node = node.func if isinstance(node, ast.Call) else getattr(node, "value", None)
        return None

    def _path(self, node: ast.AST | None, depth: int = 20) -> str | None:
        """What follows /app, where an expression is a path in the workspace."""
        parts: list[ast.expr] = []
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            parts = [node.left, node.right]
        elif isinstance(node, ast.Subscript):
            parts = [node.slice]
        elif isinstance(node, ast.Call):
            callee = _dotted(node.func).rpartition(".")[2]
            if callee in ("cwd", "getcwd") or callee in self.paths:
                return self.paths.get(callee, "")
            if callee in ("Path", "join", "str", "abspath", "get", "getenv"):
                parts = node.args[:1] if callee.startswith("get") else node.args
            elif callee in ("resolve", "joinpath") and isinstance(node.func, ast.Attribute):
                parts = [node.func.value, *node.args]
        if not parts:
            text = _text(node)
            return (
                text.removeprefix("/app")
                if f"{text}/".startswith("/app/")
                else ("" if text == "CODING_BENCH_WORKSPACE" else self.paths.get(_dotted(node)))
            )
        head, rest = self._path(parts[0], depth - 1) if depth else None, [_text(part) for part in parts[1:]]
        return "/".join([head, *rest]) if head is not None and all(rest) else None


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _dotted(node: ast.AST | None) -> str:
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(names)])


def _module_named(node: ast.AST | None) -> str:
    """The dotted name in `import_module("a.b")`, `patch("a.b.c")` and the like."""
    if not isinstance(node, ast.Call) or not node.args:
        return ""
    callee, name = _dotted(node.func).rpartition(".")[2], _text(node.args[0])
    takes_one = callee in ("import_module", "__import__", "importorskip") or (
        callee in ("patch", "setattr") and "." in name
    )
    known = name.partition(".")[0] in sys.stdlib_module_names
    return name if takes_one and not known and re.fullmatch(r"\w+(\.\w+)*", name) else ""


def _forgives_imports(handler: ast.ExceptHandler) -> bool:
    caught = {_dotted(node) for node in ast.walk(handler.type)} if handler.type else {"Exception"}
    fails = any(isinstance(node, ast.Raise) or _dotted(node) == "pytest.fail" for node in ast.walk(handler))
    return bool(caught & {"ImportError", "ModuleNotFoundError", "Exception"}) and not fails

"""What a source file imports, read from its syntax tree, so that comments and strings never count."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Literal, NamedTuple

from tree_sitter import Language, Node, Parser, Query, QueryCursor

Kind = Literal["module", "member", "specifier", "package", "header", "path", "defines", "binds"]


class Use(NamedTuple):
    """module, member (the name after `from … import`): Python. specifier: JavaScript. package: Go. header: C.

    path is a name with `::` in C++ or Rust. Such a name is not foreign where the code defines or binds its root.
    """

    kind: Kind
    name: str
    line: int


MAX_NAME_BYTES = 1000
MAX_DEPTH = 500
"""A query costs time in proportion to the depth of each node that it passes."""
PYTHON = """
(import_statement name: [(dotted_name) @import (aliased_import name: (dotted_name) @import)])
(import_from_statement module_name: (_) @from name: [(dotted_name) @member (aliased_import name: (_) @member)])
(import_from_statement module_name: (_) @import)
(aliased_import name: (_) @value alias: (_) @alias)
(assignment left: (identifier) @alias right: [(identifier) (attribute)] @value)
(call function: (_) @function arguments: (argument_list . (string) @argument))
(call function: (_) @function arguments: (argument_list . (comment) . (string) @argument))
(call function: (_) @function arguments: (argument_list
  (keyword_argument name: (_) @keyword value: (string) @argument (#eq? @keyword "name"))))
"""
JAVASCRIPT = """
(import_statement source: (string) @import)
(export_statement source: (string) @import)
(variable_declarator name: (identifier) @alias value: [(identifier) (call_expression) (member_expression)] @value)
(call_expression function: (_) @function arguments: (arguments . [(string) (template_string)] @argument))
(call_expression function: (_) @function arguments: (arguments . (comment) . [(string) (template_string)] @argument))
"""
TYPESCRIPT = JAVASCRIPT + "(import_require_clause source: (string) @import)"
INCLUDES = "(preproc_include path: [(system_lib_string) (string_literal)] @import)"
GRAMMARS: dict[str, tuple[str, str, Kind, str]] = {
    "python": ("python", "language", "module", PYTHON),
    "javascript": ("javascript", "language", "specifier", JAVASCRIPT),
    "typescript": ("typescript", "language_typescript", "specifier", TYPESCRIPT),
    "tsx": ("typescript", "language_tsx", "specifier", TYPESCRIPT),
    "go": ("go", "language", "package", "(import_spec path: (_) @import)"),
    "c": ("c", "language", "header", INCLUDES),
    "cpp": ("cpp", "language", "header", INCLUDES),
    "rust": ("rust", "language", "path", ""),
}
SUFFIXES = {
    suffix: language
    for language, suffixes in {
        "python": "py pyw pyx",
        "javascript": "js mjs cjs jsx",
        "typescript": "ts mts cts",
        "tsx": "tsx",
        "go": "go",
        "c": "c",
        "cpp": "h cc cpp cxx c++ hh hpp hxx h++ inl ipp tpp inc cppm ixx",
        "rust": "rs",
    }.items()
    for suffix in suffixes.split()
}
LOADERS = {
    "module": re.compile(r"(.*\.)?(import_module|__import__|run_module|importorskip)"),
    "specifier": re.compile(r"import|((module|require\.main)\.)?require|(\w+\.)?createRequire\(.*\)", re.DOTALL),
}
DEFINITIONS = {"namespace_definition", "class_specifier", "struct_specifier", "enum_specifier", "alias_declaration"}
DEFINITIONS |= {"mod_item", "struct_item", "enum_item", "trait_item", "type_item"}
IMPORTS = {"use_declaration", "extern_crate_declaration", "using_declaration", "namespace_alias_definition"}


@cache
def _grammar(language: str) -> tuple[Language, Query]:
    package, function, _, query = GRAMMARS[language]
    grammar = Language(getattr(import_module(f"tree_sitter_{package}"), function)())
    return grammar, Query(grammar, query)


def uses(language: str, source: bytes, roots: set[str]) -> Iterator[Use]:
    """`roots` are the first words of the `::` names to look for."""
    source = source.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    (grammar, query), kind = _grammar(language), GRAMMARS[language][2]
    tree = Parser(grammar).parse(source)
    cursor = QueryCursor(query)
    cursor.set_max_start_depth(MAX_DEPTH)
    matches = [{key: nodes[0] for key, nodes in match.items()} for _, match in cursor.matches(tree.root_node)]

    def text(node: Node) -> str:
        # Bounded, since each call in a long chain has all the earlier ones as its function.
        return source[node.start_byte : min(node.end_byte, node.start_byte + MAX_NAME_BYTES)].decode(errors="replace")

    def name(node: Node) -> str:
        literal = re.fullmatch(r"""[a-zA-Z]*["'`<]+(.*?)["'`>]+""", text(node), re.DOTALL)
        return literal[1] if literal else re.sub(r"[\s\\]", "", text(node))

    aliases = {text(m["alias"]) for m in matches if "alias" in m and LOADERS[kind].fullmatch(text(m["value"]))}
    for match in matches:
        if node := match.get("import"):
            yield Use(kind, name(node), node.start_point[0] + 1)
        elif node := match.get("member"):
            module = name(match["from"])
            yield Use("member", module + ("" if module.endswith(".") else ".") + name(node), node.start_point[0] + 1)
        elif (node := match.get("argument")) and (
            text(match["function"]) in aliases or LOADERS[kind].fullmatch(text(match["function"]))
        ):
            yield Use(kind, name(node), node.start_point[0] + 1)
    if roots and language in ("cpp", "rust"):
        yield from _paths(tree.root_node, source, roots)


def _paths(root: Node, source: bytes, roots: set[str]) -> Iterator[Use]:
    """Found by their text, since a macro's arguments have no tree. The tree says what each find is."""
    line, counted = 1, 0
    words = "|".join(map(re.escape, sorted(roots))).encode()
    for match, node, above in _leaves(root, list(re.finditer(rb"\b(%b)\b((?:\s*::\s*\w*)*)" % words, source))):
        parent = above[0]
        name = re.sub(rb"\s", b"", match[0]).decode()
        line, counted = line + source.count(b"\n", counted, match.start()), match.start()
        if node.type == "preproc_arg":
            before = source[max(node.start_byte, match.start() - MAX_NAME_BYTES) : match.start()]
            if before.count(b'"') % 2 or b"//" in before:
                continue
        elif not node.type.endswith("identifier"):
            continue
        imported = any(each.type in IMPORTS for each in above)
        lists = [each.child_by_field_name("path") for each in above if each.type == "scoped_use_list"]
        nested = re.search(rb"[\w>]::$", source[max(0, match.start() - 3) : match.start()]) or any(
            path and path.end_byte <= node.start_byte for path in lists
        )
        named = node in (parent.child_by_field_name("name"), parent.child_by_field_name("alias"))
        if (named and parent.type in DEFINITIONS) or parent.type == "nested_namespace_specifier":
            aliased = any(each.type == "namespace_alias_definition" for each in above)
            yield Use("path", name + "::", line) if aliased else Use("defines", match[1].decode(), line)
        elif imported and (nested or (named and parent.type in ("use_as_clause", "namespace_alias_definition"))):
            yield Use("binds", match[1].decode(), line)
        elif not nested and (match[2] or imported):
            yield Use("path", name.removesuffix("::") + "::", line)


def _leaves(root: Node, matches: list[re.Match[bytes]]) -> Iterator[tuple[re.Match[bytes], Node, tuple[Node, ...]]]:
    """Each match with its token and nearest ancestors, in one walk. `Node.parent` would start at the root each time."""
    starts, stack = [match.start() for match in matches], [(child, (root,)) for child in reversed(root.children)]
    while stack:
        node, above = stack.pop()
        first, end = bisect_left(starts, node.start_byte), bisect_left(starts, node.end_byte)
        if first < end and node.child_count:
            stack += [(child, (node, *above[:7])) for child in reversed(node.children)]
        else:
            yield from ((match, node, above) for match in matches[first:end])

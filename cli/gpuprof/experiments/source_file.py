"""Small edits to a Python file that keep the rest of its layout."""

import ast
import difflib
import io
import re
import tokenize
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_LOOPS, _SCOPES = (ast.For, ast.While), (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
_WELL_KNOWN = re.compile(r"(\bDataLoader|TrainingArguments)$")
Node = ast.expr | ast.stmt | ast.keyword


class NoSafeEditError(Exception):
    pass


class SourceFile:
    """Edits are by place in the original, and are made together at the end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._original = path.read_bytes()
            self._encoding, _ = tokenize.detect_encoding(io.BytesIO(self._original).readline)
            self._text = self._original.decode(self._encoding)
            self.tree = ast.parse(self._text)
        except (OSError, SyntaxError, ValueError) as error:
            raise NoSafeEditError from error
        self._lines = _LINE.findall(self._text)
        self._starts = [0, *accumulate(map(len, self._lines))]
        self._newline = "\r\n" if "\r\n" in self._text else "\n"
        self._parents = {
            c: node for node in ast.walk(self.tree) for c in ast.iter_child_nodes(node)
        }
        self.edits: list[tuple[int, int, str]] = []

    def find_calls(self, callee: str, line: int | None = None) -> list[ast.Call]:
        """Those whose function, as written, ends in this pattern."""
        calls = [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Call)
            and (line is None or _holds(node, line))
            and re.search(rf"(^|\.)({callee})$", ast.unparse(node.func))
        ]
        starting = [call for call in calls if line in (call.lineno, call.func.end_lineno)]
        calls = starting or calls
        if line and any(outer in calls for call in calls for outer in self._list_ancestors(call)):
            # Of nested ones, only its name can tell which the trial saw.
            calls = [call for call in calls if _WELL_KNOWN.search(ast.unparse(call.func))]
            if len(calls) != 1:
                raise NoSafeEditError
        return calls

    def has_one_use(self, attribute: str) -> bool:
        """A module of the same project may have more."""
        nodes = list(ast.walk(self.tree))
        modules = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
        modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        names = {module.partition(".")[0] + ending for module in modules for ending in ("", ".py")}
        folders = {self.path.parent, Path.cwd()}
        is_alone = not any((folder / name).exists() for folder in folders for name in names)
        return is_alone and sum(getattr(node, "attr", None) == attribute for node in nodes) == 1

    def find_statement(self, line: int) -> ast.stmt:
        holders = [n for n in ast.walk(self.tree) if isinstance(n, ast.stmt) and _holds(n, line)]
        if not holders:
            raise NoSafeEditError
        return holders[-1]

    def find_outermost_loop(self, statement: ast.stmt) -> ast.stmt | None:
        """In its own function."""
        loop = None
        for node in (statement, *self._list_ancestors(statement)):
            if isinstance(node, _SCOPES):
                break
            loop = node if isinstance(node, _LOOPS) else loop
        return loop

    def quote(self, node: Node) -> str:
        return self._text[slice(*self._find_span(node))]

    def replace(self, node: Node, text: str) -> None:
        self.edits.append((*self._find_span(node), text))

    def set_argument(self, call: ast.Call, name: str, value: str) -> None:
        if given := next((keyword for keyword in call.keywords if keyword.arg == name), None):
            self.replace(given.value, value)
            return
        arguments: list[Node] = [*call.args, *call.keywords]
        if not arguments:
            end = self._find_span(call)[1] - 1
            is_first = all(edit[0] != end for edit in self.edits)
            self.edits.append((end, end, f"{'' if is_first else ', '}{name}={value}"))
            return
        last = max(arguments, key=self._find_span)
        gap = (
            self._newline + self._indent(last)
            if self._begins_line(last) and len({a.lineno for a in arguments}) == len(arguments)
            else " "
        )
        end = self._find_span(last)[1]
        self.edits.append((end, end, f",{gap}{name}={value}"))

    def remove(self, node: ast.AST) -> None:
        """A statement, or the call that is one, or that opens a `with` block."""
        parent = self._parents[node]
        if isinstance(parent, ast.withitem):
            self._unwrap(self._parents[parent])
            return
        statement = node if isinstance(node, ast.stmt) else parent
        if not isinstance(statement, ast.Expr | ast.Assign) or (
            statement is parent and isinstance(parent, ast.Assign)
        ):
            raise NoSafeEditError
        block = self._parents[statement]
        bodies = (getattr(block, name, ()) for name in ("body", "orelse", "finalbody"))
        if [statement] in bodies or not self._has_own_lines(statement):
            self.replace(statement, "pass")
        else:
            self.edits.append((*self._find_lines(statement), ""))

    def insert(self, statement: ast.stmt, text: str, *, is_after: bool) -> None:
        if not self._has_own_lines(statement):
            raise NoSafeEditError
        at = self._find_lines(statement)[is_after]
        opening = "" if at == 0 or self._text[at - 1] == "\n" else self._newline
        self.edits.append((at, at, f"{opening}{self._indent(statement)}{text}{self._newline}"))

    def wrap(self, statement: ast.stmt, context: str) -> None:
        yields = any(
            isinstance(n, ast.Yield | ast.YieldFrom | ast.Await) for n in ast.walk(statement)
        )
        if hasattr(statement, "body") or yields or self._has_long_string(statement):
            raise NoSafeEditError
        self.insert(statement, f"with {context}:", is_after=False)
        step = "\t" if "\t" in self._indent(statement) else "    "
        starts = self._starts[statement.lineno - 1 : statement.end_lineno]
        self.edits += [(start, start, step) for start in starts]

    def require_import(self, module: str) -> None:
        imports = [n for n in self.tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
        bound = (
            a.name.split(".")[0]
            for n in imports
            if isinstance(n, ast.Import)
            for a in n.names
            if not a.asname
        )
        if module in bound or any(text.strip() == f"import {module}" for _, _, text in self.edits):
            return
        if not imports:
            raise NoSafeEditError
        is_future = getattr(imports[0], "module", None) == "__future__"
        self.insert(imports[0], f"import {module}", is_after=is_future)

    def render(self) -> bytes:
        edits = sorted(dict.fromkeys(self.edits), key=lambda edit: edit[:2])
        if any(first[1] > second[0] for first, second in pairwise(edits)):
            raise NoSafeEditError
        text = self._text
        for start, end, new in reversed(edits):
            text = text[:start] + new + text[end:]
        try:
            compile(text, str(self.path), "exec", dont_inherit=True)
        except SyntaxError as error:
            raise NoSafeEditError from error
        return text.encode(self._encoding)

    def render_diff(self, root: Path) -> bytes:
        name = bytes(self.path.relative_to(root))
        tab = b"\t" * (b" " in name)  # by which `patch` knows where the name ends
        old, new = (io.BytesIO(text).readlines() for text in (self._original, self.render()))
        lines = difflib.diff_bytes(
            difflib.unified_diff, old, new, b"a/" + name + tab, b"b/" + name + tab
        )
        ending = b"\n\\ No newline at end of file\n"
        return b"".join(line if line.endswith(b"\n") else line + ending for line in lines)

    def _unwrap(self, block: ast.AST) -> None:
        if not isinstance(block, ast.With) or block.items[1:] or self._has_long_string(block):
            raise NoSafeEditError
        first = block.body[0]
        if (
            not (self._begins_line(block) and self._begins_line(first))
            or block.items[0].context_expr.end_lineno != block.lineno
        ):
            raise NoSafeEditError
        inner, outer = self._indent(first), self._indent(block)
        self.edits.append((self._starts[block.lineno - 1], self._starts[block.lineno], ""))
        for number in range(block.lineno, block.end_lineno or 0):
            if self._lines[number].startswith(inner):
                self.edits.append((self._starts[number], self._starts[number] + len(inner), outer))

    def _list_ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            yield (node := self._parents[node])

    def _find_span(self, node: Node) -> tuple[int, int]:
        def find(line: int, column: int) -> int:  # columns count bytes of UTF-8
            return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

        return find(node.lineno, node.col_offset), find(
            node.end_lineno or 0, node.end_col_offset or 0
        )

    def _find_lines(self, node: ast.stmt) -> tuple[int, int]:
        return self._starts[node.lineno - 1], self._starts[node.end_lineno or 0]

    def _indent(self, node: Node) -> str:
        return self._text[self._starts[node.lineno - 1] : self._find_span(node)[0]]

    def _begins_line(self, node: Node) -> bool:
        return not self._indent(node).strip()

    def _has_own_lines(self, statement: ast.stmt) -> bool:
        rest = self._text[self._find_span(statement)[1] : self._find_lines(statement)[1]].strip()
        return self._begins_line(statement) and rest[:1] in ("", "#")

    def _has_long_string(self, statement: ast.stmt) -> bool:
        """Indenting would change it."""
        strings = (n for n in ast.walk(statement) if isinstance(n, ast.Constant | ast.JoinedStr))
        return any(string.lineno != string.end_lineno for string in strings)


def _holds(node: Node, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)

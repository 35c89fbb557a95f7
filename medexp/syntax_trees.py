"""Reducing a module's syntax tree to the parts that can change a result, for the code digest.

Removed from all code: comments, docstrings, layout, and the text of exceptions, assertions, `print` and log calls.
Removed from medexp's own code only, whose conventions make that safe:

- Any other string that is a sentence, such as a note on the data.
- The fields and validators of config schemas. Their values are part of the run's identity.
- Imports that only these parts use.
"""

import ast
import re

_LOGGERS = {"log", "logger", "logging", "warnings"}
_LOG_METHODS = {"debug", "info", "warn", "warning", "error", "exception", "critical"}
_SENTENCE = re.compile(r"[^|\\]*?\b[A-Za-z][a-z]*(?: (?:[a-z]+|\{\})[,:;.]?){2}[^|\\]*")
"""Three consecutive words or placeholders, and nothing that suggests a regular expression."""
_SCHEMA_MODULES = ("config", "schema")
_IDENTITY_MEMBERS = {"of_one_folder", "decisive", "recorded"}
_VALIDATORS = ("field_validator", "model_validator")


def normalize_module(tree: ast.Module, name: str, is_package: bool) -> object:
    """Return the module `name` as nested lists and tuples that are equal on every Python version."""
    normalizer = _Normalizer(is_medexp=name.startswith("medexp."))
    statements = tree.body
    if normalizer.is_medexp and name.rpartition(".")[2] in _SCHEMA_MODULES:
        statements = [_strip_schema(statement) for statement in statements if not _is_annotated_alias(statement)]
    if not normalizer.is_medexp or is_package:  # its imports may be re-exports, or have side effects
        return normalizer.normalize(statements)
    body = normalizer.normalize([node for node in statements if not isinstance(node, ast.ImportFrom)])
    imports = [
        (node.level, node.module or "", alias.name, alias.asname or "")
        for node in statements
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if (alias.asname or alias.name) in normalizer.used_names
    ]
    return sorted(imports), body


class _Normalizer:
    def __init__(self, is_medexp: bool) -> None:
        self.is_medexp = is_medexp
        self.used_names: set[str] = set()

    def normalize(self, node: object) -> object:
        if isinstance(node, list):
            return [item for item in map(self.normalize, node) if item != []]
        if not isinstance(node, ast.AST):
            return node
        if isinstance(node, ast.Name):
            self.used_names.add(node.id)
            return "Name", node.id
        if isinstance(node, ast.Expr) and (isinstance(node.value, ast.Constant) or _is_log_call(node.value)):
            return self._normalize_side_effects(node.value)
        if isinstance(node, ast.Raise):
            return "Raise", self.normalize(node.exc.func if isinstance(node.exc, ast.Call) else node.exc)
        if isinstance(node, ast.Assert):
            return "Assert", self.normalize(node.test)
        if isinstance(node, ast.Constant | ast.JoinedStr) and self.is_medexp and _is_sentence(node):
            return "Sentence", self._normalize_side_effects(node)
        if isinstance(node, ast.JoinedStr):  # newer Pythons add empty strings, and empty fields
            return "JoinedStr", [self.normalize(part) for part in node.values if getattr(part, "value", None) != ""]
        fields = ((key, self.normalize(value)) for key, value in ast.iter_fields(node) if value is not None)
        return type(node).__name__, [(key, value) for key, value in fields if value != []]

    def _normalize_side_effects(self, message: ast.AST) -> list[object]:
        """Return the assignments in `message`. In user code any call may have an effect, as in `print(step())`."""
        node_types = ast.NamedExpr if self.is_medexp else ast.NamedExpr | ast.Call
        return [self.normalize(node) for node in list(ast.walk(message))[1:] if isinstance(node, node_types)]


def _is_log_call(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="print")):
            return True
        case ast.Call(func=ast.Attribute(value=ast.Name(id=logger), attr=method)):
            return logger in _LOGGERS and method in _LOG_METHODS
    return False


def _is_sentence(node: ast.Constant | ast.JoinedStr) -> bool:
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    text = "".join(
        part.value if isinstance(part, ast.Constant) and isinstance(part.value, str) else "{}" for part in parts
    )
    return " " in text and _SENTENCE.fullmatch(text) is not None


def _is_annotated_alias(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(value=ast.Subscript(value=ast.Name(id="Annotated"))):
            return True
    return False


def _strip_schema(statement: ast.stmt) -> ast.stmt:
    """Remove the members of a pydantic model that only decide its values. Dataclasses and named tuples are kept."""
    if isinstance(statement, ast.ClassDef):
        is_model = not statement.decorator_list and "NamedTuple" not in map(ast.unparse, statement.bases)
        statement.body = [member for member in statement.body if not (is_model and _decides_values(member))]
    return statement


def _decides_values(member: ast.stmt) -> bool:
    match member:
        case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation):
            return name in _IDENTITY_MEMBERS or "ClassVar" not in ast.unparse(annotation)
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name in _IDENTITY_MEMBERS
        case ast.FunctionDef(name=name, decorator_list=decorators):
            return name in _IDENTITY_MEMBERS or any(ast.unparse(node).startswith(_VALIDATORS) for node in decorators)
    return False

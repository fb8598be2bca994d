"""dataset.derive: new columns, by Jinja over a row's own."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

from jinja2 import StrictUndefined, TemplateSyntaxError, UndefinedError, meta, nodes
from jinja2.filters import do_default, do_float, do_int
from jinja2.sandbox import ImmutableSandboxedEnvironment

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason, did_you_mean, gist
from finetune_trainer.data.cells import is_missing, normalized_name
from finetune_trainer.data.errors import bad, quoted_names
from finetune_trainer.data.limits import MAX_ROW_CHARACTERS, template_limits, too_long
from finetune_trainer.data.readers.interface import ColumnSelection, Row

_WHOLE_ROW = "row"  # row["Ticket ID"] reaches a column whose name is no identifier
_ANSWERS = (".completion", ".output", ".answer", ".response")


class Derivation:
    """Adds a source's derived columns to its rows. `field` is the source's place in the spec, such as dataset.eval."""

    def __init__(self, field: str, templates: Mapping[str, str]) -> None:
        self._columns = {name: _DerivedColumn(f"{field}.derive.{name}", text) for name, text in templates.items()}
        self._inputs = {name for column in self._columns.values() for name in column.inputs}
        self._reads_all = any(column.reads_all for column in self._columns.values())

    def uses(self, name: str) -> bool:
        """Whether a template reads the column."""
        return self._reads_all or name in self._inputs

    def rows(self, read: Callable[[ColumnSelection], Iterator[Row]], selection: ColumnSelection) -> Iterator[Row]:
        """What `read` gives, with the derived columns. One that has the name of a row's own takes its place."""
        if not self._columns:
            return read(selection)
        rows = read(_WithInputs(selection, list(self._columns), self._inputs, self.uses))
        return ((where, row | self._derived(where, row)) for where, row in rows)

    def _derived(self, where: str, row: Json) -> dict[str, str]:
        cells = {name: _as_cell(value) for name, value in row.items() if self.uses(name)}
        derived = {name: column.render(where, row, cells) for name, column in self._columns.items()}
        if sum(map(len, derived.values())) > MAX_ROW_CHARACTERS:
            raise too_long(f"{where}, with its derived columns,")
        return derived


class _DerivedColumn:
    def __init__(self, field: str, text: str) -> None:
        self._field = field
        try:
            with template_limits(field):
                tree = _JINJA.parse(text)
                self.inputs, self.reads_all = _inputs_of(tree)
                is_prompt_or_answer = field.endswith(_ANSWERS) or (field.endswith(".prompt") and len(self.inputs) > 1)
                self._needs_a_cell = is_prompt_or_answer and not self.reads_all and not _fills_gaps(tree)
                self._template = _JINJA.from_string(tree)
        except (SyntaxError, ValueError) as error:  # Python's own limits, on nested blocks and on digits
            raise JobError(Reason.INVALID_SPEC, f"{field} cannot be compiled: {gist(error)}") from error
        except TemplateSyntaxError as error:
            message = (
                f"{field} is no Jinja, on its line {error.lineno}: {str(error.message).rstrip('.')}. A column with "
                'a space in its name is written {{ row["Ticket ID"] }}.'
            )
            raise JobError(Reason.INVALID_SPEC, message) from error

    def render(self, where: str, row: Json, cells: Json) -> str:
        """A prompt or an answer is empty if all its cells are, as in a row of totals, which is then dropped."""
        self._refuse_misspelt_inputs(where, row)
        given = [cells.get(name) for name in self.inputs - {_WHOLE_ROW}]
        if self._needs_a_cell and given and all(map(_is_blank, given)):
            return ""
        try:
            with template_limits(f"{where}: {self._field}"):
                return self._template.render({_WHOLE_ROW: cells} | cells)
        except JobError:
            raise
        except UndefinedError as error:
            raise bad(f"{where}: {self._field} {self._what_is_missing(row, error)}") from error
        except Exception as error:  # a template can raise whatever Python can
            raise bad(
                f"{where}: {self._field} fails with {type(error).__name__}: {gist(error).rstrip('.')}. Change the "
                "template or the row. A CSV file's cells are text, which `| int` or `| float` makes a number."
            ) from error

    def _refuse_misspelt_inputs(self, where: str, row: Json) -> None:
        """A default would otherwise hide the mistake in every row."""
        for name in self.inputs - row.keys() - {_WHOLE_ROW}:
            for column in (each for each in row if normalized_name(each) == normalized_name(name)):
                raise bad(f'{where}: {self._field} uses "{name}", but the column is spelt "{column}". Write it so.')

    def _what_is_missing(self, row: Json, error: UndefinedError) -> str:
        columns = quoted_names(row, 30)
        for name in sorted(self.inputs - row.keys()):
            if repr(name) in str(error):
                return (
                    f'uses "{name}", which the row lacks. Its columns: {columns}.{did_you_mean(name, row)} Write '
                    'row["Ticket ID"] for a name with a space, and `| default("")` for a column that some rows lack.'
                )
        return f"uses what the row lacks: {gist(error).rstrip('.')}. Its columns: {columns}."


class _WithInputs:
    """The columns that a reader must find, when some are derived from others."""

    def __init__(self, selection: ColumnSelection, derived: list[str], inputs: set[str], uses: Callable[[str], bool]):
        self._selection, self._derived, self._inputs, self._uses = selection, derived, inputs, uses

    def name_of(self, column: str) -> str:
        return self._selection.name_of(column)

    def is_used(self, name: str) -> bool:
        return self._uses(name) or (name not in self._derived and self._selection.is_used(name))

    def is_known(self, name: str) -> bool:
        return name in self._inputs or self._selection.is_known(name)

    def are_enough(self, names: list[str]) -> bool:
        """Not every input is needed, since a template may give one a default."""
        return any(map(self.is_known, names)) and self._selection.are_enough([*names, *self._derived])


def _inputs_of(tree: nodes.Template) -> tuple[set[str], bool]:
    """The columns that a template names, and whether it may read others too, as `row | tojson` does."""
    names = meta.find_undeclared_variables(tree)
    if _WHOLE_ROW not in names:
        return names, False
    keys = [_key_of(node) for node in tree.find_all((nodes.Getitem, nodes.Getattr))]
    named = [key for key in keys if key is not None]
    mentions = sum(node.name == _WHOLE_ROW for node in tree.find_all(nodes.Name))
    return names | set(named), mentions > len(named)


def _fills_gaps(tree: nodes.Template) -> bool:
    """Whether a template may have words of its own for an empty cell."""
    has_default = any(node.name in ("default", "d") or node.args for node in tree.find_all(nodes.Filter))
    return has_default or any(map(tree.find, (nodes.If, nodes.CondExpr, nodes.Or)))


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _key_of(node: nodes.Node) -> str | None:
    """The column in row["name"] or row.name."""
    if not isinstance(owner := getattr(node, "node", None), nodes.Name) or owner.name != _WHOLE_ROW:
        return None
    if isinstance(node, nodes.Getattr):
        return None if hasattr(dict, node.attr) else node.attr
    return str(node.arg.value) if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const) else None


class _Null(str):
    """A null cell. It is empty text to every filter and operator, where Python's None would be spelt out."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other is None or super().__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other


_NULL = _Null()


class _List(list[Any]):
    def __str__(self) -> str:
        return _to_json(self)


class _Object(dict[str, Any]):
    def __str__(self) -> str:
        return _to_json(self)


class _Missing(StrictUndefined):
    def __repr__(self) -> NoReturn:  # within a list that is printed
        self._fail_with_undefined_error()


def _as_cell(value: Any) -> Any:
    """A value that prints as it does in a column that is not derived, and never in Python's notation."""
    if value is None or (isinstance(value, float) and is_missing(value)):
        return _NULL
    if isinstance(value, float) and value.is_integer():  # a table with one gap turns a column of whole numbers so
        return int(value)
    if isinstance(value, dict):
        return _Object((key, _as_cell(item)) for key, item in value.items())
    return _List(map(_as_cell, value)) if isinstance(value, list | tuple) else value


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(map(_as_json, value))
    return None if value is _NULL else value


def _to_json(value: Any, indent: int | None = None) -> str:
    """Jinja's own is for web pages: it sorts the keys, and escapes <, ' and all that is not ASCII."""
    return json.dumps(_as_json(value), ensure_ascii=False, indent=indent, default=_as_text)


def _as_text(value: Any) -> str:
    if callable(value) and not isinstance(value, _Missing):
        raise TypeError(f"{getattr(value, '__name__', 'it')} is a function, so it needs () after it")
    if isinstance(value, bytes):
        raise TypeError("the value is bytes, not text")
    return str(value)


def _printed(value: Any) -> str:
    if isinstance(value, str):
        return value
    value = _as_cell(value)
    return _to_json(value) if isinstance(value, bool | Iterator) else _as_text(value)


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if value is _NULL else do_default(value, default_value, boolean)


def _number_filter(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja's own make 0 of whatever is no number. These do so only if they are given that default."""

    def convert(value: Any, default: Any = None, *more: Any, **options: Any) -> Any:
        if (number := stock(value, default, *more, **options)) is None:
            raise ValueError(f"{_to_json(value)[:40]} is no number, and the filter has no default, as in int(0)")
        return number

    return convert


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(undefined=_Missing, finalize=_printed, keep_trailing_newline=True)
        self.globals = {name: self.globals[name] for name in ("range", "dict", "namespace")}
        self.filters.update(tojson=_to_json, default=_default, d=_default)
        self.filters.update(int=_number_filter(do_int), float=_number_filter(do_float))
        del self.filters["random"]  # the same rows must give the same run
        self.tests["none"] = lambda value: value is None or value is _NULL

    def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        result = super().call(context, function, *arguments, **options)
        return _NULL if result is None else result  # as from row.get("note")


_JINJA = _Sandbox()

"""Loads and calls the user's own Python functions: GRPO's rewards, and an evaluation's scorers of type function."""

import asyncio
import inspect
import math
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason, did_you_mean, gist
from finetune_api.spec.evaluation import Scorer
from finetune_api.spec.methods import Grpo
from finetune_api.spec.uris import unsigned
from finetune_trainer.run.code_files import invalid_code, kept_rewards

_FROM_TRL = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")


def load_functions(entries: Mapping[str, Scorer], files: dict[str, tuple[Path, bytes]]) -> list["UserFunction"]:
    """Loads each entry's function. `entries` are keyed by their fields in the spec, and `files` by their URIs."""
    modules: dict[str, ModuleType] = {}
    functions = []
    for field, entry in entries.items():
        if entry.function and (uri := entry.uri):
            if uri not in modules:  # once, since functions of one file may share what it loads
                modules[uri] = _run_file(field, uri, *files[uri])
            functions.append(UserFunction(field, uri, entry.function, modules[uri]))
    return functions


def load_rewards(grpo: Grpo, prepared: Path) -> list["UserFunction"]:
    """Those that are functions."""
    files = {uri: (path, path.read_bytes()) for uri, path in kept_rewards(grpo, prepared).items()}
    return load_functions(grpo.rewards_by_field, files)


class UserFunction:
    """A user's function, as TRL calls a reward. The columns come as one argument, since TRL reserves some names."""

    def __init__(self, field: str, uri: str, name: str, module: ModuleType) -> None:
        self.field, self.__name__ = field, name
        self.columns: Iterable[str] = ()  # of all rows, so that one which a row lacks is None
        self._subject, self._module = f"{field}: {name} in {unsigned(uri)}", module
        self._function: Any = getattr(module, name, None)
        if not callable(self._function):
            names = [key for key, each in vars(module).items() if inspect.isfunction(each)]
            hint = did_you_mean(name, names) or f" Its functions: {', '.join(names[:12]) or 'none'}."
            raise invalid_code(field, f"{field}.function: {unsigned(uri)} has no function {name}.{hint}")
        self._parameters = inspect.signature(self._function).parameters
        self._runner = asyncio.Runner()

    def check_parameters(self) -> None:
        known = [*_FROM_TRL, *self.columns]
        for name, each in self._parameters.items():
            is_needed = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            if is_needed and name not in known:
                raise invalid_code(
                    self.field,
                    f"{self._subject} takes {name}, which is no column of the rows.{did_you_mean(name, known)} "
                    f"It can take: {', '.join(known)[:400]}.",
                )

    def __call__(self, *, columns: list[Json], **from_trl: Any) -> list[float | None]:
        arguments = {name: [row.get(name) for row in columns] for name in self.columns} | from_trl
        if not any(each.kind == each.VAR_KEYWORD for each in self._parameters.values()):
            arguments = {name: value for name, value in arguments.items() if name in self._parameters}
        try:
            scores = self._function(**arguments)
            scores = self._runner.run(scores) if inspect.iscoroutine(scores) else scores
        except (Exception, SystemExit) as error:
            # It may have called a server that is down, so another attempt may do better.
            raise JobError(Reason.CRASHED, f"{self._subject} {_describe(error, self._module)}") from error
        return self._numbers(scores, len(columns))

    def _numbers(self, scores: Any, count: int) -> list[float | None]:
        try:
            numbers = [None if each is None else float(each + 0) for each in scores]  # no text that spells a number
            if len(numbers) == count and not any(each and math.isinf(each) for each in numbers):
                return numbers
        except (TypeError, ValueError, OverflowError):
            pass
        raise invalid_code(
            self.field,
            f"{self._subject} returned {gist(repr(scores), 100)} for {count} completions. Return a list with a finite "
            "number or None for each.",
        )


def _run_file(field: str, uri: str, path: Path, code: bytes) -> ModuleType:
    """Not imported, which would leave a __pycache__ in the run folder."""
    module = ModuleType(f"finetune_rewards_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look for it there
    try:
        exec(compile(code, module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        cure = "Use an image that has it." if isinstance(error, ImportError) else "Mend it."
        raise invalid_code(field, f"{field}.uri: {unsigned(uri)} {_describe(error, module)} {cure}") from error
    return module


def _describe(error: BaseException, module: ModuleType) -> str:
    traceback.print_exception(error)
    lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == module.__file__]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename == module.__file__:
        lines, text = [error.lineno], error.msg
    return f"raised {type(error).__name__}{f' at line {lines[-1]}' if lines else ''}: {gist(text).rstrip('.')}."

"""A judge's verdicts, kept so that a new gate sees the same scores, and none is paid for twice."""

from typing import Self

from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.held_out import FOLDER
from finetune_trainer.run.records import Record

_GATHERED = f"{FOLDER}/verdicts.json"
_NEW = f"{FOLDER}/new-verdicts"


class Verdicts(Record):
    passed: dict[str, bool] = {}  # by a digest of the request


class JudgeCache:
    """The verdicts that a judge has given in this run, by a digest of the request.

    Each new one is an empty file, since a bucket limits how often one object may be rewritten. They are gathered into
    one file when the context ends, or by the next process if this one is killed.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.passed = (folder.read(_GATHERED, Verdicts) or Verdicts()).passed
        new = [name.partition(".") for name in folder.store.entries(_NEW)]
        self.passed |= {key: verdict == "pass" for key, _, verdict in new if verdict in ("pass", "fail")}
        self._has_new = bool(new)

    def __enter__(self) -> Self:
        return self

    def keep(self, key: str, passed: bool) -> None:
        self.passed[key], self._has_new = passed, True
        self._folder.store.write(f"{_NEW}/{key}.{'pass' if passed else 'fail'}", b"")

    def __exit__(self, *_: object) -> None:
        if self._has_new:
            self._folder.write(_GATHERED, Verdicts(passed=self.passed))
            self._folder.store.remove(_NEW)

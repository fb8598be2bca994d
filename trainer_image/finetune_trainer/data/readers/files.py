"""The rows of a file of any known kind."""

import errno
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from finetune_trainer.data.errors import bad
from finetune_trainer.data.readers import tables
from finetune_trainer.data.readers.delimited import delimited_rows
from finetune_trainer.data.readers.interface import ColumnSelection, Row, Splits
from finetune_trainer.data.readers.json_rows import json_rows
from finetune_trainer.data.readers.listing import (
    PACKED_KINDS,
    Skipped,
    by_split,
    kind_by_name,
    skipped_files,
    within_top_folder,
)
from finetune_trainer.data.readers.opening import (
    ZIP_MAGIC,
    StoredFile,
    check_members,
    lines_of,
    members_of,
    open_bytes,
    open_text,
    unpacked,
)

_OLD_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0"  # also around a workbook with a password


class FileReader:
    """Picks a file's reader by its first bytes and by `name`, its own name, which a local copy may not have kept."""

    def __init__(self, columns: ColumnSelection, skipped: Skipped, requested_split: str) -> None:
        self._columns, self._skipped, self._requested_split = columns, skipped, requested_split
        self.member: zipfile.Path | None = None  # the file in an archive that is being read

    def rows(self, path: StoredFile, name: str, subject: str) -> Iterator[Row]:
        """The rows of one of a source's several files, which must itself hold a single split."""
        with self.splits(path, name, subject) as splits:
            if len(splits) > 1:
                raise bad(
                    f"{subject} holds several splits or sheets: {', '.join(splits)}. Make it a source of its own, "
                    "and choose among them with split."
                )
            yield from splits["train"]()

    @contextmanager
    def splits(self, path: StoredFile, name: str, subject: str) -> Iterator[Splits]:
        """The splits of a file. An archive or a workbook may hold several; a single one is named train."""
        with _explaining_read_errors(subject), ExitStack() as stack:
            with open_bytes(path, subject) as file:
                start = file.read(8)
            if start.startswith(_OLD_OFFICE_MAGIC):
                raise bad(f"{subject} is an .xls file, or has a password. Save it as .xlsx with none, or as CSV.")
            if not start.startswith(ZIP_MAGIC):
                yield {"train": partial(self._plain_rows, path, kind_by_name(name), start, subject)}
                return
            archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(unpacked(path, subject))))
            splits, skipped = self._packed_splits(archive, subject, is_nested=isinstance(path, zipfile.Path))
            self._skipped.update({f"{part} in {name.rpartition('/')[2]}": why for part, why in skipped.items()})
            yield splits if len(splits) > 1 else {"train": next(iter(splits.values()))}

    def _packed_splits(self, archive: zipfile.ZipFile, subject: str, *, is_nested: bool) -> tuple[Splits, Skipped]:
        members = members_of(archive, subject)
        if "xl/workbook.xml" in members:
            from finetune_trainer.data.readers.workbooks import sheet_splits  # openpyxl is slow to load

            check_members(archive, list(members.values()), subject)
            return sheet_splits(archive, subject, self._columns, self._requested_split)
        if members.keys() & {"[Content_Types].xml", "mimetype", "Index/Document.iwa"}:
            raise bad(f"{subject} is an office document, but no .xlsx workbook. Save its table as .xlsx or CSV.")
        if is_nested:
            raise bad(f"{subject} is an archive within an archive. Unpack the outer one.")
        members = within_top_folder(members)
        splits = by_split(list(members))
        if not splits:
            raise bad(f"{subject} holds no file of rows. It has: {', '.join(sorted(members)[:8]) or 'nothing'}.")
        check_members(archive, [members[each] for names in splits.values() for each in names], subject)
        skipped = skipped_files(list(members), splits, self._requested_split)

        def rows_of(names: list[str]) -> Iterator[Row]:
            for member in names:
                inner = members[member].filename
                self.member = zipfile.Path(archive, inner)
                yield from self.rows(self.member, member, f"{subject}/{inner}")
            self.member = None

        return {split: partial(rows_of, names) for split, names in splits.items()}, skipped

    def _plain_rows(self, path: StoredFile, kind: str | None, start: bytes, subject: str) -> Iterator[Row]:
        if start.startswith(tables.MAGIC) or kind in ("parquet", "arrow", "feather"):
            return tables.table_rows(path, subject, self._columns.is_used)
        if kind in PACKED_KINDS:
            raise bad(f"{subject} is no .{kind} file, whatever its name says. Copy it again, or give it its ending.")
        if kind in ("csv", "tsv"):
            return delimited_rows(path, subject, self._columns, tabs=kind == "tsv")
        if kind in ("txt", "text"):
            return _text_rows(path, subject, self._columns.name_of("text"))
        return json_rows(path, subject)


@contextmanager
def _explaining_read_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise bad(f"{subject} may not be read. Let other users read it.") from error
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:  # Arrow reports a cut file as an OSError
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise bad(f"{subject} is damaged: {str(error) or 'it is cut short'}. Copy it again.") from error


def _text_rows(path: StoredFile, subject: str, column: str) -> Iterator[Row]:
    with open_text(path, subject) as file:
        for number, line in enumerate(lines_of(file, subject), 1):
            if line.strip():
                yield f"{subject} line {number}", {column: line.rstrip()}

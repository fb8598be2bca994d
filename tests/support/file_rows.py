"""A source's rows as they leave the readers, with no tokenizer to load."""

import io
import zipfile

from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.spec import JobSpec
from finetune_trainer.data.formats.columns import Columns
from finetune_trainer.data.readers.sources import open_sources, skipped_warnings


class Reading:
    def __init__(self, path, content=None, **dataset):
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        spec = {"model": {"uri": "/model"}, "dataset": {"uri": str(path), **dataset}, "output": {"uri": "/runs"}}
        holder = Holder(owner="uid", attempt=1)
        job = JobFile(name="job", run_name="run", holder=holder, spec=JobSpec.model_validate(spec))
        (self.source,), _ = open_sources(job)

    def __iter__(self):
        return iter(self.source.rows(Columns(self.source.source)))

    def rows(self):
        return [row for _, row in self]

    def column(self, name):
        return [row[name] for _, row in self]

    def skipped(self):
        self.rows()
        return " ".join(each.message for each in skipped_warnings([self.source]))


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()

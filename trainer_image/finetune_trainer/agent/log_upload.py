"""Takes a pod's logs to a run folder in a bucket. It tries once at a time, so a bucket that is away delays nothing."""

import threading
from contextlib import suppress

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError
from finetune_trainer.run.folder import RunFolder

_INTERVAL_SECONDS = 30
_LAST_UPLOAD_SECONDS = 2  # a pod that is being replaced gets little more


class LogUpload:
    def __init__(self, job: JobFile, name: str) -> None:
        self._folder = RunFolder(job, patience_seconds=0)
        self._name = name
        self._earlier: dict[str, bytes] = {}  # of an attempt with the same number, before the job was created again
        self._sizes: dict[str, int] = {}
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        if not self._folder.is_shared:
            self._thread.start()

    def finish(self) -> None:
        self._finishing.set()
        if self._thread.is_alive():
            self._thread.join(_LAST_UPLOAD_SECONDS)

    def _work(self) -> None:
        is_last = False
        while not is_last:
            self._upload()
            is_last = self._finishing.wait(_INTERVAL_SECONDS)
        self._upload()

    def _upload(self) -> None:
        store = self._folder.store
        with suppress(JobError, OSError):
            for path in sorted((self._folder.local / self._name).glob("*")):
                name, data = f"{self._name}/{path.name}", path.read_bytes()
                if name not in self._earlier:
                    self._earlier[name] = store.read(name) or b""
                if len(data) != self._sizes.get(name):
                    store.write(name, self._earlier[name] + data)
                    self._sizes[name] = len(data)

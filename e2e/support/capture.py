"""Keeps a job in each phase, as the API server sent it, for the tests of Argo CD's health check."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml


@contextmanager
def capturing_phases(folder):
    # A watch ends when the CRD is upgraded, or the API server pauses.
    loop = "while :; do kubectl get --raw '/apis/finetune.dev/v1alpha1/finetunejobs?watch=1'; echo; sleep 1; done"
    with (
        tempfile.TemporaryFile() as stream,
        subprocess.Popen(["sh", "-c", loop], stdout=stream, start_new_session=True) as watch,
    ):
        try:
            yield
        finally:
            os.killpg(watch.pid, signal.SIGKILL)
        stream.seek(0)
        first = {}
        for line in stream:
            if not (line.startswith((b'{"type":"ADDED"', b'{"type":"MODIFIED"')) and line.endswith(b"}}\n")):
                continue
            job = json.loads(line)["object"]
            status = job["status"]
            is_behind = "phase" in status and status["observedGeneration"] < job["metadata"]["generation"]
            first.setdefault(f"{status['phase']}-then-edited" if is_behind else status.get("phase", "New"), job)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, job in first.items():
        if "edited" not in name or name.startswith(("Succeeded", "Failed")):
            metadata = {key: job["metadata"][key] for key in ("name", "generation")}
            kept = {"apiVersion": job["apiVersion"], "kind": job["kind"], "metadata": metadata, "status": job["status"]}
            Path(folder, f"{name.lower()}.yaml").write_text(yaml.safe_dump(kept, width=120))

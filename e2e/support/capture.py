"""Keeps a job in each phase, as the API server sent it, for the tests of Argo CD's health check."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml


@contextmanager
def capturing_phases(folder):
    command = ["kubectl", "get", "--raw", "/apis/finetune.dev/v1alpha1/finetunejobs?watch=1&timeoutSeconds=7200"]
    with tempfile.TemporaryFile() as stream, subprocess.Popen(command, stdout=stream) as watch:
        try:
            yield
        finally:
            watch.kill()
        stream.seek(0)
        first = {}
        for line in stream.read().split(b"\n")[:-1]:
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

"""What the stand-ins for other projects' controllers have in common."""

import asyncio
import threading
from contextlib import suppress

from e2e.support.kubectl import kubectl
from finetune_operator.kube.client import ApiError, Kube


def install_open_crd(api_version, kind, plural, **more):
    """A CRD that takes any content."""
    (group, name), schema = api_version.split("/"), {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": name, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}, **more}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    kubectl("apply", "-f", "-", body=crd | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")


def owned_by(owner, name):
    """The metadata of an object that a controller makes for `owner`."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True, "blockOwnerDeletion": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"name": name, "namespace": owner["metadata"]["namespace"], "ownerReferences": [reference]}


class PollingController:
    """While it is entered, a thread reconciles every object of its kind."""

    kind: str

    def __init__(self):
        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    async def reconcile(self, body):
        raise NotImplementedError

    async def _run(self):
        self.kube = await Kube.connect()
        while not self._stop.is_set():
            with suppress(ApiError):
                for body in await self.kube.find(self.kind, None):
                    await self.reconcile(body)
            await asyncio.sleep(0.3)
        await self.kube.close()

"""The least that a kopf controller can do for a new job: our four writes, prepared beforehand, with no reads.

Usage: bare_controller.py NAMESPACE FILE, where the file holds those writes with placeholders for the name and the UID.
"""

import asyncio
import json
import sys
from pathlib import Path

import kopf

from finetune_api import API_VERSION, PLURAL
from finetune_operator.kube.client import Kube

NAME, UID = "name-of-the-job", "uid-of-the-job"


async def main(namespace: str, writes: str) -> None:
    kube, at_once = await Kube.connect(), asyncio.Semaphore(16)

    @kopf.on.login()
    def log_in(**arguments: object) -> object:
        return kopf.login_with_kubeconfig(**arguments)

    @kopf.on.event(API_VERSION, PLURAL)
    async def start(event: dict, **_: object) -> None:
        metadata = event["object"]["metadata"]
        if "phase" not in event["object"]["status"]:
            status, *objects = json.loads(writes.replace(NAME, metadata["name"]).replace(UID, metadata["uid"]))
            async with at_once:
                await kube.write_status(namespace, metadata["name"], metadata["resourceVersion"], status)
                for body in objects:
                    await kube.create(body)

    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    await kopf.operator(settings=settings, standalone=True, namespaces=[namespace])


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]).read_text()))

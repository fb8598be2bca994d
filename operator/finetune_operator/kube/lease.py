"""Leader election on a Lease. The client's own has no timeout on its requests, and never gives a Lease back."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime

from finetune_api.base import Json
from finetune_operator.kube.client import ApiError, Kube

logger = logging.getLogger(__name__)

_LASTS_SECONDS = 15
_GIVE_UP_SECONDS = 10  # without a renewal, and so before anyone else may take it
_RENEW_SECONDS, _ASK_SECONDS = 2, 1


class Lease:
    """The Lease whose holder is the leading replica."""

    def __init__(self, kube: Kube, namespace: str, name: str, identity: str) -> None:
        self._kube = kube
        self._namespace = namespace
        self._name = name
        self._identity = identity
        # Its age goes by our own clock, from when we saw it change, since the holder's may differ.
        self._seen: Json = {}
        self._seen_at = self._renewed_at = 0.0

    async def acquire(self) -> None:
        while not await self._try_to_hold():
            await asyncio.sleep(_ASK_SECONDS)

    async def keep(self) -> None:
        """Renews the Lease, and returns once another replica may hold it."""
        with suppress(TimeoutError):
            while self._seen.get("holderIdentity") == self._identity:
                async with asyncio.timeout_at(self._renewed_at + _GIVE_UP_SECONDS):
                    await asyncio.sleep(_RENEW_SECONDS)
                    await self._try_to_hold()

    async def release(self) -> None:
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_RENEW_SECONDS):
                body = await self._kube.get("Lease", self._namespace, self._name)
                if body and body["spec"].get("holderIdentity") == self._identity:
                    await self._kube.replace(body | {"spec": body["spec"] | {"holderIdentity": None}})

    async def _try_to_hold(self) -> bool:
        clock = asyncio.get_running_loop().time
        began = clock()
        try:
            body = await self._kube.get("Lease", self._namespace, self._name)
            spec = body.get("spec", {}) if body else {}
            if spec != self._seen:
                self._seen, self._seen_at = spec, clock()
            is_free = spec.get("holderIdentity") in (None, "", self._identity)
            if not is_free and clock() - self._seen_at < _LASTS_SECONDS:
                return False
            written = await (self._kube.replace if body else self._kube.create)(self._ours(body, spec))
        except ApiError as error:
            logger.warning("The Lease %s/%s: %s", self._namespace, self._name, error)
            return False
        if written:
            self._seen, self._seen_at, self._renewed_at = written["spec"], clock(), began
        return written is not None

    def _ours(self, body: Json | None, spec: Json) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec.get("holderIdentity") != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec = {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        return {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": body["metadata"] if body else {"namespace": self._namespace, "name": self._name},
            "spec": spec | {"renewTime": now, "leaseDurationSeconds": _LASTS_SECONDS},
        }

"""The operator's port: /metrics, /healthz and /readyz."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler


@asynccontextmanager
async def serving(health_url: str, registry: CollectorRegistry, ready: asyncio.Event) -> AsyncIterator[None]:
    """If any of the operator's tasks dies, so does the process. So it is alive as long as its loop answers."""

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def readiness(_: web.Request) -> web.Response:
        return web.Response(text="ok") if ready.is_set() else web.Response(status=503, text="still listing")

    url, application = urlsplit(health_url), web.Application()
    application.router.add_get(url.path or "/healthz", health)
    application.router.add_get("/readyz", readiness)
    application.router.add_get("/metrics", make_aiohttp_handler(registry))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host = None if url.hostname == "0.0.0.0" else url.hostname  # None takes in IPv6
        await web.TCPSite(runner, host, url.port or 80).start()
        yield
    finally:
        await runner.cleanup()

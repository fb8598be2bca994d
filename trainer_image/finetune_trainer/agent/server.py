"""The agent's port: /progress for the operator and for the other pods' agents, /metrics for Prometheus."""

import socket
import threading
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import ValidationError

from finetune_api.job_file import AGENT_PORT
from finetune_api.reports import MAX_REPORT_BYTES, AgentState

_GAUGES = {
    "step": "Optimizer steps made",
    "total_steps": "Optimizer steps in the run",
    "loss": "The recent training loss",
    "eval_loss": "The last evaluation's loss",
    "learning_rate": "The last step's learning rate",
    "grad_norm": "The last step's gradient norm",
    "tokens_per_second": "Tokens a second over all devices",
    "peak_memory_bytes": "The most memory that any device has held",
    "remaining_seconds": "The time left at the recent rate",
}


class _Gauges(Collector):
    def __init__(self, state: AgentState) -> None:
        self._progress = state.report.progress if state.report else None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for field, meaning in _GAUGES.items():
            if (value := getattr(self._progress, field, None)) is not None:
                yield GaugeMetricFamily(f"finetune_trainer_{field}", meaning, value=value)


def serve(port: int, state: Callable[[], AgentState]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == "/progress":
                kind, body = "application/json", state().model_dump_json(exclude_none=True).encode()
            elif self.path == "/metrics":
                kind, body = CONTENT_TYPE_LATEST, generate_latest(_Gauges(state()))
            else:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
        request_queue_size = 1024

    server = Server(("", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def ask_peers(hosts: list[str], holder: str) -> list[AgentState | None]:
    """None for a pod that does not answer as a part of this attempt."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(host: str) -> AgentState | None:
        try:
            with direct.open(f"http://{host}:{AGENT_PORT}/progress", timeout=3) as response:
                state = AgentState.model_validate_json(response.read(MAX_REPORT_BYTES))
        except (OSError, HTTPException, ValidationError):
            return None
        return state if state.holder == holder else None

    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(ask, hosts))

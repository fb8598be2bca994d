"""The agent's port: /progress for the operator and for the other pods' agents, /metrics for Prometheus."""

import errno
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import AgentState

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


def _metrics(state: AgentState) -> bytes:
    registry, progress = CollectorRegistry(), state.report and state.report.progress
    for field, meaning in _GAUGES.items():
        if (value := getattr(progress, field, None)) is not None:
            Gauge(f"finetune_trainer_{field}", meaning, registry=registry).set(value)
    return generate_latest(registry)


def serve(port: int, state: Callable[[], AgentState]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == "/progress":
                kind, body = "application/json", state().model_dump_json(exclude_none=True).encode()
            elif self.path == "/metrics":
                kind, body = CONTENT_TYPE_LATEST, _metrics(state())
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

    try:
        server = Server(("", port), Handler)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        message = f"Port {port} is taken, by a sidecar or, with hostNetwork, on the node {socket.gethostname()}."
        raise JobError(Reason.COMMUNICATION_ERROR, f"{message} Free it.") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server

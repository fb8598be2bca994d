"""A server with OpenAI's POST /v1/chat/completions. It answers by a rule, and can fail as providers do.

The shapes follow OpenAI's API reference, Azure's page on content filtering, Google's error model, Mistral's page on
reasoning, and the sources of vLLM and Ollama. None of them was called.
"""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

AZURE_PATH = "/openai/deployments/big/chat/completions?api-version=2024-10-21"


def openai_error(status, message, **more):
    return status, {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None} | more}


def gemini_error(status, name, message, detail):
    return status, [{"error": {"code": status, "message": message, "status": name, "details": [detail]}}]


def gemini_quota(delay):
    detail = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
    return gemini_error(429, "RESOURCE_EXHAUSTED", "The quota is spent.", detail)


def completion(content, finish_reason="stop", prompt_tokens=50, **more):
    message = {"role": "assistant", "content": content} | more
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 3}
    return 200, {"object": "chat.completion", "choices": [choice], "usage": usage}


def hanging(handler):
    handler.rfile.read(1)  # until the client leaves


def endless(chunk, pause=0):
    def send(handler):
        handler.send_response(200)
        handler.end_headers()
        while True:
            handler.wfile.write(chunk)
            time.sleep(pause)

    return send


def judge_server(passes, key=None):
    def verdict(case):
        return f"It may pass or fail.\n\n{'PASS' if passes(case) else 'FAIL'}"

    return chat_server(verdict, key, case_of=lambda body: json.loads(body["messages"][-1]["content"]))


@contextmanager
def running(server):
    """Yields it with `uri` set."""
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
    server.uri = "http://{}:{}/v1".format(*server.server_address)
    with server:
        yield server
        server.shutdown()


def chat_server(answer, key=None, case_of=lambda body: body["messages"][-1]["content"], address="127.0.0.1"):
    """`script` holds replies that come first, and `fault` may choose one from a request's body and its case.

    A reply is a status code, a text, a code with a body and perhaps headers, or a function that writes it itself.
    `requests` has what the server was sent.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            case = case_of(body)
            server.requests.append(body)
            reply = server.script.pop(0) if server.script else server.fault(body, case)
            given = self.headers["api-key"] if self.path == AZURE_PATH else self.headers.get("Authorization", "")[7:]
            if self.path not in ("/v1/chat/completions", AZURE_PATH):
                reply = 404
            elif key and given != key:
                reply = 401
            reply = reply or answer(case)
            with suppress(OSError):
                if callable(reply):
                    reply(self)
                elif isinstance(reply, int):
                    self._send(*openai_error(reply, "No."))
                else:
                    self._send(*completion(reply) if isinstance(reply, str) else reply)

        def _send(self, code, body, headers=None):
            data = json.dumps(body).encode()
            self.send_response(code)
            for name, value in {"Content-Length": str(len(data)), **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 32  # or a client with eight connections has some dropped

    server = Server((address, 0), Handler)
    server.script, server.requests, server.fault = [], [], lambda body, case: None
    return server

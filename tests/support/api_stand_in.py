"""As much of an API server as the command uses: objects in memory, watches, and pods' logs."""

import copy
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlparse

from finetune_operator.planning.deepspeed_input import merged


class ApiStandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = "token-of-the-tests"
        self.objects = {}  # by plural, namespace and name
        self.logs = {}  # by pod and container: a function from the query to the text
        self.refusals = {}  # by method and plural: a code, or "cut" for no answer
        self.requests = []
        self.on_request = lambda method, plural, query: None
        self.on_create = lambda body: body
        self.changes = []
        self.changed = threading.Condition()
        self.closed = False

    def put(self, plural, body):
        defaults = {"namespace": "team", "uid": str(uuid.uuid4()), "creationTimestamp": "2026-01-01T00:00:00Z"}
        body = body | {"metadata": defaults | body["metadata"]}
        self._change("MODIFIED", (plural, body["metadata"]["namespace"], body["metadata"]["name"]), body)
        return body

    def patch(self, plural, name, changes, namespace="team"):
        body = merged(self.objects[plural, namespace, name], changes)
        if "spec" in changes:
            body = merged(body, {"metadata": {"generation": body["metadata"].get("generation", 1) + 1}})
        return self.put(plural, body)

    def remove(self, plural, name, namespace="team"):
        self._change("DELETED", (plural, namespace, name), self.objects[plural, namespace, name])

    def server_close(self):
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        super().server_close()

    def _change(self, kind, key, body):
        with self.changed:
            self.objects[key] = body
            if kind == "DELETED":
                del self.objects[key]
            self.changes.append((key, {"type": kind, "object": copy.deepcopy(body)}))
            self.changed.notify_all()


def _matches(body, query):
    labels = body["metadata"].get("labels", {})
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.partition("=")
        if key not in labels or value not in ("", labels[key]):
            return False
    if selector := query.get("fieldSelector"):
        part, field, value = selector.replace("=", ".", 1).split(".", 2)
        return body[part][field] == value
    return True


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _handle(self):
        api, url = self.server, urlparse(self.path)
        query = dict(parse_qsl(url.query))
        namespace, plural, name, log = [*url.path.partition("/namespaces/")[2].split("/"), None, None][:4]
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.headers["Authorization"] != f"Bearer {api.token}":
            return self._answer(401, {"message": "Unauthorized"})
        api.requests.append((self.command, plural, name, sent))
        api.on_request(self.command, plural, query)
        if code := api.refusals.get((self.command, plural)):
            return (
                None if code == "cut" else self._answer(code, {"message": f'User "me" cannot {self.command} {plural}'})
            )
        if self.command == "POST":
            return self._answer(201, api.put(plural, api.on_create(sent)))
        if "watch" in query:
            return self._watch((plural, namespace), query)
        if name is None:
            with api.changed:
                items = [body for key, body in api.objects.items() if key[:2] == (plural, namespace)]
                listing = {"metadata": {"resourceVersion": str(len(api.changes))}}
            return self._answer(200, listing | {"items": [body for body in items if _matches(body, query)]})
        if (body := api.objects.get((plural, namespace, name))) is None:
            return self._answer(404, {"message": "not found"})
        if log:
            read = api.logs.get((name, query["container"]))
            return self._answer(200, read(query)) if read else self._answer(400, {"message": "no such container"})
        if self.command == "PATCH":
            body = api.patch(plural, name, sent, namespace)
        if self.command == "DELETE":
            api.remove(plural, name, namespace)
        return self._answer(200, body)

    do_GET = do_POST = do_PATCH = do_DELETE = _handle  # noqa: N815

    def _answer(self, code, body):
        self.send_response(code)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def _watch(self, scope, query):
        api, position = self.server, int(query["resourceVersion"])
        self._answer(200, "")
        with api.changed:
            while not api.closed:
                for key, event in api.changes[position:]:
                    if key[:2] == scope and _matches(event["object"], query):
                        try:
                            self.wfile.write(json.dumps(event).encode() + b"\n")
                        except OSError:
                            return
                position = len(api.changes)
                api.changed.wait()

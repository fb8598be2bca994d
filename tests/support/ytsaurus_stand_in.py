"""A stand-in for a YTsaurus HTTP proxy (API v4), written from ytsaurus-client's side of the protocol.

Cypress is a folder: a map node is a folder, a file is a file, and a table is a JSON Lines file whose path is in
`tables`. Transactions are accepted, but isolate nothing.
"""

import json
import re
import shutil
import uuid
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from yt import yson

TOKEN = "yt-token-of-the-tests"
# For each command: its input, its output, whether it changes anything, and whether it is heavy.
_COMMANDS = {
    **dict.fromkeys(("get", "list", "exists"), ("null", "structured", False, False)),
    **dict.fromkeys(("create", "remove", "lock", "start_transaction"), ("null", "structured", True, False)),
    **dict.fromkeys(
        ("commit_transaction", "abort_transaction", "ping_transaction"), ("null", "structured", True, False)
    ),
    "read_file": ("null", "binary", False, True),
    "read_table": ("null", "tabular", False, True),
    "write_file": ("binary", "structured", True, True),
}
_RESOLVE_ERROR, _ALREADY_EXISTS = 500, 501


class _RefusalError(Exception):
    pass


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body, command = self.body(), self.path.partition("?")[0].rpartition("/")[2]
        if command == "v4":
            keys = ("input_type", "output_type", "is_volatile", "is_heavy")
            return self.send(
                json.dumps([{"name": name, **dict(zip(keys, kind, strict=True))} for name, kind in _COMMANDS.items()])
            )
        if command == "hosts":
            return self.send(json.dumps([self.headers["Host"]]))
        if self.headers["Authorization"] != f"OAuth {TOKEN}":
            return self.send_error_of(401, 900, "Client has failed to authenticate")

        text, in_json = self.headers["X-YT-Parameters"] or body.decode(), self.headers["X-YT-Header-Format"] == "json"
        parameters = yson.json_to_yson(json.loads(text)) if in_json else yson.loads(text.encode())
        try:
            result = getattr(self, f"command_{command}", lambda *_: {})(parameters, body)
        except _RefusalError as refusal:
            return self.send_error_of(400, *refusal.args)
        if isinstance(result, bytes):
            return self.send(
                result, {"X-YT-Response-Parameters": self.dump({"start_row_index": 0, "approximate_row_count": 1})}
            )
        result = result["value"] if parameters.get("return_only_value") else result
        as_json = "json" in str(parameters.get("output_format"))
        return self.send(json.dumps(yson.yson_to_json(result)) if as_json else yson.dumps(result))

    do_GET = do_POST = do_PUT = answer  # noqa: N815

    def command_start_transaction(self, *_):
        return {"transaction_id": "-".join(uuid.uuid4().hex[start : start + 8] for start in range(0, 32, 8))}

    def command_exists(self, parameters, _):
        return {"value": self.file_of(parameters, must_exist=False).exists()}

    def command_get(self, parameters, _):
        attributes, wanted = self.attributes(self.file_of(parameters)), str(parameters["path"]).partition("/@")[2]
        if wanted and wanted not in attributes:
            raise _RefusalError(_RESOLVE_ERROR, f'Attribute "{wanted}" is not found')
        if "/@" not in parameters["path"]:
            return {"value": yson.to_yson_type(None, attributes=attributes)}
        return {"value": attributes[wanted] if wanted else attributes}

    def command_list(self, parameters, _):
        children = self.file_of(parameters).iterdir()
        return {"value": [yson.to_yson_type(child.name, attributes=self.attributes(child)) for child in children]}

    def command_lock(self, parameters, _):
        return {"lock_id": "1-2-3-4", "node_id": self.attributes(self.file_of(parameters))["id"], "revision": 1}

    def command_create(self, parameters, _):
        file = self.file_of(parameters, must_exist=False)
        if file.exists() and not parameters.get("ignore_existing"):
            raise _RefusalError(_ALREADY_EXISTS, f"Node {parameters['path']} already exists")
        if not file.parent.exists() and not parameters.get("recursive"):
            raise _RefusalError(_RESOLVE_ERROR, f"Node {file.parent.name} has no such child")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.mkdir(exist_ok=True) if parameters["type"] == "map_node" else file.touch()
        return {"node_id": "1-2-3-4"}

    def command_remove(self, parameters, _):
        file = self.file_of(parameters, must_exist=not parameters.get("force"))
        shutil.rmtree(file) if file.is_dir() else file.unlink(missing_ok=True)
        return {}

    def command_write_file(self, parameters, body):
        file = self.file_of(parameters)
        draft = self.server.root.parent / uuid.uuid4().hex
        draft.write_bytes((file.read_bytes() if parameters["path"].attributes.get("append") else b"") + body)
        draft.replace(file)
        return {}

    def command_read_file(self, parameters, _):
        return self.file_of(parameters).read_bytes()[parameters.get("offset", 0) :]

    def command_read_table(self, parameters, _):
        text = self.file_of(parameters).read_text()
        if parameters["output_format"].attributes.get("encode_utf8", True):
            text = text.encode().decode("latin-1")
        return text.encode()

    def file_of(self, parameters, must_exist=True):
        path = re.sub(r"\\(.)", r"\1", str(parameters["path"]).partition("/@")[0])
        file = self.server.by_id[path[1:]] if path.startswith("#") else self.server.root / path.lstrip("/")
        if must_exist and not file.exists():
            raise _RefusalError(_RESOLVE_ERROR, f"Error resolving path {path}")
        return file

    def attributes(self, file):
        self.server.by_id[node := f"{zlib.crc32(bytes(file)):x}-0-0-0"] = file
        if file.is_dir():
            return {"type": "map_node", "modification_time": str(file.stat().st_mtime_ns)}
        is_table = f"//{file.relative_to(self.server.root)}" in self.server.tables
        sizes = dict.fromkeys(("uncompressed_data_size", "compressed_data_size", "data_weight"), file.stat().st_size)
        table = (
            {"row_count": len(file.read_bytes().splitlines()), "dynamic": False, "sorted": False} if is_table else {}
        )
        kind = {"type": "table" if is_table else "file", "id": node, "chunk_count": 1, "replication_factor": 3}
        return kind | sizes | table | {"modification_time": str(file.stat().st_mtime_ns)}

    def body(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] == "chunked":
            size = int(self.rfile.readline(), 16)
            data += self.rfile.read(size + 2)[:-2]
            if size == 0:
                break
        # The client calls it gzip, and sends zlib.
        return zlib.decompress(data, wbits=47) if self.headers["Content-Encoding"] == "gzip" else data

    def dump(self, value):
        return json.dumps(value) if self.headers["X-YT-Header-Format"] == "json" else yson.dumps(value).decode()

    def send_error_of(self, status, code, message):
        error = json.dumps({"code": code, "message": message, "attributes": {}})
        self.send(error, {"X-YT-Error": error, "X-YT-Response-Code": code, "Content-Type": "application/json"}, status)

    def send(self, body, headers=None, status=200):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-YT-Request-Id": "1", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def ytsaurus_server(root, address="127.0.0.1", port=0):
    server = ThreadingHTTPServer((address, port), Handler)
    server.root, server.tables, server.by_id = Path(root) / "cypress", set(), {}
    server.root.mkdir(parents=True, exist_ok=True)
    return server

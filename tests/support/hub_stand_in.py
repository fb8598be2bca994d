"""A stand-in for the Hugging Face Hub, written from huggingface_hub's client.

    hub_stand_in.py ROOT ADDRESS PORT

It serves ROOT/models/<org>/<name> and ROOT/datasets/<org>/<name>. A repository with a file `.gated` shows its
metadata to anyone, as the Hub does, and its files only for the token in that file. A repository is public unless its
file `.visibility` says private. A push goes through LFS, and needs a token that begins with hf_write, or one of the
server's `fine_grained` tokens with the right to write. It needs only Python itself.
"""

import base64
import hashlib
import json
import re
import shutil
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

_REPO = r"(?P<repo>[\w-][\w.-]*/[\w-][\w.-]*)"
_API = (
    rf"/api/(?P<kind>models|datasets)/{_REPO}(/(?P<verb>revision|tree|paths-info)/(?P<revision>[^/]+)/?(?P<path>.*))?"
)
_FILE = rf"/((?P<kind>datasets)/)?{_REPO}/(?P<verb>resolve)/(?P<revision>[^/]+)/(?P<path>.+)"
_PUSH = rf"^/lfs/|{_REPO}(/preupload/main|/commit/main|\.git/info/lfs/objects/batch)$"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        if self.server.rate_windows:
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            return self.refuse(429, "", {"RateLimit": f'"api";r=0;t={self.server.rate_windows.pop(0)}'})
        if "/xet-" in url.path:
            return self.send_xet_token()
        if url.path in ("/api/whoami-v2", "/api/repos/create", "/api/validate-yaml") or re.search(_PUSH, url.path):
            return self.answer_a_push(url.path)
        if checked := re.fullmatch(rf"/api/models/{_REPO}/auth-check/write", url.path):
            return self.send_json({}) if self.may_write(checked["repo"]) else self.refuse(403, "")
        match = re.fullmatch(_API, url.path) or re.fullmatch(_FILE, url.path)
        if not match:
            return self.refuse(404, "")
        folder = self.server.root / (match["kind"] or "models") / match["repo"]
        if not folder.is_dir():
            return self.refuse(404 if self.headers["Authorization"] else 401, "RepoNotFound")
        files = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("[!.]*")) if path.is_file()}
        commit = _digest([(name, _digest_of(path)) for name, path in files.items()])
        if match["revision"] not in (None, "main", commit):
            return self.refuse(404, "RevisionNotFound")

        path = unquote(match["path"] or "")
        if match["verb"] == "resolve":
            return self.send_file(folder, files.get(path), commit)
        if match["verb"] == "tree":
            return self.send_tree(files, path, recursive="true" in url.query.lower().partition("recursive=")[2][:4])
        if match["verb"] == "paths-info":
            wanted = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.send_json([entry for entry in _entries(files) if entry["path"] in wanted])
        is_private = (folder / ".visibility").exists() and (folder / ".visibility").read_text() == "private"
        siblings = [{"rfilename": name} for name in files]
        return self.send_json({"id": match["repo"], "sha": commit, "private": is_private, "siblings": siblings})

    do_GET = do_HEAD = do_POST = do_PUT = answer  # noqa: N815

    @property
    def token(self):
        return (self.headers["Authorization"] or "").removeprefix("Bearer ")

    def may_write(self, repository):
        scopes = self.server.fine_grained.get(self.token, {})
        rights = [*scopes.get(repository, []), *scopes.get(repository.partition("/")[0], [])]
        return self.token.startswith("hf_write") or "repo.write" in rights

    def identity(self):
        about = {"role": "write" if self.token.startswith("hf_write") else "read"}
        if scopes := self.server.fine_grained.get(self.token):
            scoped = [
                {"entity": {"type": "model" if "/" in name else "org", "name": name}, "permissions": rights}
                for name, rights in scopes.items()
            ]
            about = {"role": "fineGrained", "fineGrained": {"global": [], "scoped": scoped}}
        roles = {"org": "write", "my-org": "write", "readers": "read"}
        organizations = [{"name": name, "roleInOrg": role} for name, role in roles.items()]
        return {"name": "user", "orgs": organizations, "auth": {"accessToken": about}}

    def send_xet_token(self):
        url, token, expiry = self.server.xet_url, "token", 2**32
        headers = {"X-Xet-Cas-Url": url, "X-Xet-Access-Token": token, "X-Xet-Token-Expiration": expiry}
        self.send_json({"casUrl": url, "accessToken": token, "exp": expiry}, headers=headers)

    def answer_a_push(self, path):
        root, here = self.server.root, f"http://{self.headers['Host']}"
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        may_write = any(map(self.may_write, ["", *self.server.fine_grained.get(self.token, {})]))
        if path == "/api/whoami-v2":
            return self.send_json(self.identity())
        if path.startswith("/lfs/"):  # a signed address, which takes no token
            (root / "lfs").mkdir(exist_ok=True)
            (root / "lfs" / hashlib.sha256(body).hexdigest()).write_bytes(body)
            return self.send_json({})
        if not may_write:
            return self.refuse(403, "")
        if path == "/api/validate-yaml":
            return self.send_json({"errors": [], "warnings": []})
        if path == "/api/repos/create":
            wanted = json.loads(body)
            folder = root / "models" / wanted["organization"] / wanted["name"]
            existed = folder.exists()
            if not existed:
                folder.mkdir(parents=True)
                (folder / ".visibility").write_text(wanted["visibility"])
            return self.send_json({"url": f"{here}/{wanted['organization']}/{wanted['name']}"}, 409 if existed else 200)
        if path.endswith("/preupload/main"):
            modes = {
                file["path"]: "lfs" if file["path"].endswith(".safetensors") else "regular"
                for file in json.loads(body)["files"]
            }
            return self.send_json(
                {"files": [{"path": name, "uploadMode": mode, "shouldIgnore": False} for name, mode in modes.items()]}
            )
        if path.endswith("/batch"):
            objects = json.loads(body)["objects"]
            return self.send_json(
                {"objects": [each | {"actions": {"upload": {"href": f"{here}/lfs/{each['oid']}"}}} for each in objects]}
            )
        return self.commit(path.removeprefix("/api/models/").removesuffix("/commit/main"), body)

    def commit(self, repository, body):
        folder = self.server.root / "models" / repository
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                (folder / value["path"]).write_bytes(base64.b64decode(value["content"]))
            elif line["key"] == "lfsFile":
                shutil.copyfile(self.server.root / "lfs" / value["oid"], folder / value["path"])
            elif line["key"] == "deletedFile":
                (folder / value["path"]).unlink()
        with (folder / ".commits").open("a") as log:
            print(commit := _digest(body), file=log)
        return self.send_json(
            {"commitUrl": f"http://{self.headers['Host']}/{repository}/commit/{commit}", "commitOid": commit}
        )

    def send_file(self, folder, file, commit):
        if (folder / ".gated").exists() and self.headers[
            "Authorization"
        ] != f"Bearer {(folder / '.gated').read_text()}":
            return self.refuse(403 if self.headers["Authorization"] else 401, "GatedRepo")
        if file is None:
            return self.refuse(404, "EntryNotFound", {"X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_digest_of(file)}"'}
        if self.server.xet_url:
            route = f"http://{self.headers['Host']}/api/models/org/any/xet-read-token/{commit}"
            headers |= {"X-Xet-Hash": _digest_of(file).ljust(64, "0"), "X-Xet-Refresh-Route": route}
        self.begin(200, file.stat().st_size, headers)
        if self.command == "GET":
            with file.open("rb") as source:
                shutil.copyfileobj(source, self.wfile)
        return None

    def send_tree(self, files, path, recursive):
        prefix = f"{path}/" if path else ""
        below = [entry for entry in _entries(files) if entry["path"].startswith(prefix)]
        if path and not below:
            return self.refuse(404, "EntryNotFound")
        return self.send_json([entry for entry in below if recursive or "/" not in entry["path"].removeprefix(prefix)])

    def send_json(self, value, status=200, headers=None):
        body = json.dumps(value).encode()
        self.begin(status, len(body), {"Content-Type": "application/json", **(headers or {})})
        self.wfile.write(body)

    def refuse(self, status, code, headers=None):
        self.begin(status, 0, {"X-Error-Code": code, **(headers or {})})

    def begin(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def _entries(files):
    folders = sorted({str(parent) for name in files for parent in Path(name).parents} - {"."})
    entries = [{"type": "directory", "path": name, "oid": _digest(name), "size": 0} for name in folders]
    return entries + [
        {"type": "file", "path": name, "oid": _digest_of(path), "size": path.stat().st_size}
        for name, path in files.items()
    ]


def _digest_of(path):
    return _digest((str(path), path.stat().st_size, path.stat().st_mtime_ns))


def _digest(value):
    return hashlib.sha1(repr(value).encode()).hexdigest()


def hub_server(root, address="127.0.0.1", port=0):
    server = ThreadingHTTPServer((address, port), Handler)
    server.root = Path(root)
    server.fine_grained = {}  # for each such token, its rights by organization or repository
    server.rate_windows = []  # each refuses one request, and gives the seconds until the limit ends
    server.xet_url = None  # where it says that Xet's storage is; it serves none itself
    return server


if __name__ == "__main__":
    hub_server(sys.argv[1], sys.argv[2], int(sys.argv[3])).serve_forever()

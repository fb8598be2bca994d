"""Real servers for the stores and for MLflow, and the stand-ins, on an address that the test chooses."""

import base64
import datetime
import ipaddress
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import psutil

from tests.support.environment import QUIET, ROOT

BUCKET = "bucket"
REGISTRY_PASSWORD = "a-test-password-9f3k"
_REGISTRY_PASSWORD_HASH = "$2b$04$cSrAwCKai8t8JQ7hBRbGsuNa6AHJb/ZeAk.hr1GplkFFpcwFZnddO"  # by bcrypt


@cache
def search_path(installer="install-servers.sh"):
    installed = subprocess.run([ROOT / "scripts" / installer], check=True, stdout=subprocess.PIPE, text=True)
    return f"{installed.stdout.strip()}:{os.environ['PATH']}"


def run_program(*command, **options):
    """One that scripts/install-servers.sh installs."""
    environment = os.environ | {"PATH": search_path()}
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, **options)


def free_port(address):
    with socket.socket() as probe:
        probe.bind((address, 0))
        return probe.getsockname()[1]


@dataclass
class Server:
    """`variables` are what a client needs in order to reach it."""

    command: list[str]
    address: str
    port: int
    folder: object
    variables: dict[str, str]
    own_variables: dict[str, str]
    health_path: str = "/health"
    installer: str = "install-servers.sh"

    @property
    def url(self):
        return f"http://{self.address}:{self.port}"

    def start(self):
        environment = os.environ | QUIET | {"PATH": search_path(self.installer)} | self.own_variables
        with (self.folder / "server.log").open("ab") as log:
            self.process = psutil.Popen(self.command, env=environment, cwd=self.folder, stdout=log, stderr=log)
        while self.process.poll() is None:
            try:
                urllib.request.urlopen(self.url + self.health_path, timeout=5).close()
            except urllib.error.HTTPError as answer:
                if answer.code < 500 or answer.code == 501:
                    return self
            except OSError:
                pass
            else:
                return self
            time.sleep(0.2)
        raise AssertionError((self.folder / "server.log").read_text())

    def stop(self):
        for process in [*self.process.children(recursive=True), self.process]:
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def minio(folder, address="127.0.0.1"):
    port, key, secret = free_port(address), "key-of-the-tests", "secret-of-the-tests"
    (folder / "data" / BUCKET).mkdir(parents=True)
    client = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": f"http://{address}:{port}"}
    own = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--certs-dir", "certs", "--address", f"{address}:{port}", "data"]
    return Server(command, address, port, folder, client | {"AWS_EC2_METADATA_DISABLED": "true"}, own).start()


def write_certificate(folder, address="127.0.0.1"):
    """Writes server.pem, with its key, and ca.crt, by which a client trusts it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=tests")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    )
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(certificate.public_bytes(pem) + private)
    (folder / "ca.crt").write_bytes(certificate.public_bytes(pem))


def docker_config(host, password=REGISTRY_PASSWORD):
    return json.dumps({"auths": {host: {"auth": base64.b64encode(f"tests:{password}".encode()).decode()}}})


def registry(folder, address="127.0.0.1"):
    """Docker's own, with TLS and a password. Its log has a line for each request."""
    port = free_port(address)
    write_certificate(folder, address)
    (folder / "users").write_text(f"tests:{_REGISTRY_PASSWORD_HASH}\n")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"{address}:{port}", "tls": {"certificate": "server.pem", "key": "server.pem"}},
        "auth": {"htpasswd": {"realm": "tests", "path": "users"}},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    client = {"SSL_CERT_FILE": str(folder / "ca.crt"), "FINETUNE_SECRET_REGISTRY": docker_config(f"{address}:{port}")}
    return Server(["docker-registry", "serve", "config.yml"], address, port, folder, client, {}).start()


def azurite(folder, address="127.0.0.1", in_memory=True):
    from azure.storage.blob import BlobServiceClient

    port, key = free_port(address), base64.b64encode(b"the key of the tests, and no other").decode()
    connection = (
        f"DefaultEndpointsProtocol=http;AccountName=tests;AccountKey={key};BlobEndpoint=http://{address}:{port}/tests"
    )
    command = ["azurite-blob", "--blobHost", address, "--blobPort", str(port), "--silent", "--disableTelemetry"]
    command += ["--skipApiVersionCheck", *(["--inMemoryPersistence"] if in_memory else [])]
    client = {"AZURE_STORAGE_CONNECTION_STRING": connection}
    server = Server(command, address, port, folder, client, {"AZURITE_ACCOUNTS": f"tests:{key}"}).start()
    BlobServiceClient.from_connection_string(connection).create_container(BUCKET)
    return server


def gcs_emulator(folder, address="127.0.0.1"):
    port = free_port(address)
    command = ["gcp-storage-emulator", "start", "-H", address, "--port", str(port), "-M", "--default-bucket", BUCKET]
    return Server(command, address, port, folder, {"STORAGE_EMULATOR_HOST": f"http://{address}:{port}"}, {}).start()


@contextmanager
def buckets_on_demand(folder):
    """Yields a function from a URI's scheme to its server, which starts when it is first asked for."""
    with ExitStack() as running:

        @cache
        def server_of(scheme):
            (folder / scheme).mkdir()
            return running.enter_context({"s3": minio, "gs": gcs_emulator, "az": azurite}[scheme](folder / scheme))

        yield server_of


def mlflow_server(folder, address="127.0.0.1", port=None):
    port = port or free_port(address)
    command = ["mlflow", "server", "--host", address, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", "sqlite:///mlflow.db", "--allowed-hosts", f"{address}:{port}"]
    own = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "DO_NOT_TRACK": "true"}
    return Server(command, address, port, folder, {"MLFLOW_DISABLE_TELEMETRY": "true"}, own).start()


def prometheus(folder, targets):
    port, scrape = free_port("127.0.0.1"), {"job_name": "finetune", "honor_labels": True, "scrape_interval": "1s"}
    config = {"scrape_configs": [scrape | {"static_configs": [{"targets": targets}]}]}
    (folder / "config.json").write_text(json.dumps(config))
    command = ["prometheus", "--config.file=config.json", "--storage.tsdb.path=data"]
    server = Server([*command, f"--web.listen-address=127.0.0.1:{port}"], "127.0.0.1", port, folder, {}, {})
    server.health_path = "/-/ready"
    return server.start()


@contextmanager
def serving(server):
    """For a stand-in, which runs in the test's own process."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def offer_programs(monkeypatch):
    """Installs llama.cpp and ORAS as a user would, and puts a static BusyBox on PATH."""
    subprocess.run([sys.executable, "-m", "finetune_cli.app", "install-programs"], check=True, capture_output=True)
    monkeypatch.setenv("PATH", search_path())

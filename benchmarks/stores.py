"""The peak memory and the time of moving eight files of 1 GiB to a bucket, and back.

Each direction runs in a process of its own, against MinIO and Azurite on this machine. The peer moves the same files
with the cloud's own client at its defaults, eight at a time. It needs 24 GiB of disk.
"""

import filecmp
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from finetune_trainer.stores.locations import connect
from finetune_trainer.stores.transfers import download_files, in_parallel, upload_files

BUCKET = "bucket"
NAMES = [f"shard-{number}" for number in range(8)]
FILE_BYTES = MEMORY_LIMIT = 2**30


def ours(scheme: str, direction: str, folder: Path) -> None:
    store = connect(f"{scheme}://{BUCKET}")
    if direction == "up":
        upload_files(folder, NAMES, store, "", "saving")
    else:
        download_files(store, dict.fromkeys(NAMES, FILE_BYTES), folder, "fetching")


def peer(scheme: str, direction: str, folder: Path) -> None:
    def move(name: str) -> None:
        with (folder / name).open("rb" if direction == "up" else "wb") as file:
            if scheme == "s3" and direction == "up":
                client.upload_file(file.name, BUCKET, name)
            elif scheme == "s3":
                client.download_fileobj(BUCKET, name, file)
            elif direction == "up":
                client.upload_blob(name, file)
            else:
                client.download_blob(name).readinto(file)

    if scheme == "s3":
        import boto3

        client = boto3.client("s3")
    else:
        from azure.storage.blob import ContainerClient

        client = ContainerClient.from_connection_string(os.environ["AZURE_STORAGE_CONNECTION_STRING"], BUCKET)
    in_parallel(move, NAMES)


def write_files(folder: Path) -> None:
    """No two MiB are alike, so a part that lands in the wrong place shows."""
    noise = random.Random(0).randbytes(2**20)
    for name in NAMES:
        with (folder / name).open("wb") as file:
            for number in range(FILE_BYTES // len(noise)):
                mark = f"{name} {number}".encode()
                file.write(mark + noise[len(mark) :])


def round_trip(who: str, scheme: str, sent: Path) -> list[tuple[float, int]]:
    """Seconds and peak bytes, up and then down."""
    from tests.support import servers

    start = servers.minio if scheme == "s3" else partial(servers.azurite, in_memory=False)
    figures = []
    with tempfile.TemporaryDirectory() as scratch, start(Path(scratch)) as server:
        (received := Path(scratch, "received")).mkdir()
        for direction, folder in (("up", sent), ("down", received)):
            command = [sys.executable, "-m", "benchmarks.stores", who, scheme, direction, str(folder)]
            began = time.perf_counter()
            output = subprocess.run(command, env=os.environ | server.variables, check=True, stdout=subprocess.PIPE)
            figures.append((time.perf_counter() - began, int(output.stdout.split()[-1])))
        if filecmp.cmpfiles(sent, received, NAMES, shallow=False)[0] != NAMES:
            sys.exit(f"The files that came back from {scheme}:// differ from those that were sent.")
    return figures


def main() -> None:
    highest = 0
    print("| Store | Direction | Peak memory | The peer's | Seconds | Times the peer's |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as sent:
        write_files(Path(sent))
        for scheme in ("s3", "az"):
            trips = (round_trip(who, scheme, Path(sent)) for who in ("ours", "peer"))
            for direction, (seconds, peak), (peer_seconds, peer_peak) in zip(("up", "down"), *trips, strict=True):
                memory = f"{peak / 2**20:.0f} MiB | {peer_peak / 2**20:.0f} MiB"
                print(
                    f"| {scheme} | {direction} | {memory} | {seconds:.0f} | {seconds / peer_seconds:.2f} |", flush=True
                )
                highest = max(highest, peak)
    if highest >= MEMORY_LIMIT:
        sys.exit("A transfer took 1 GiB of memory or more.")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        {"ours": ours, "peer": peer}[sys.argv[1]](sys.argv[2], sys.argv[3], Path(sys.argv[4]))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)

"""How the images are built, as far as that shows with no build: the builder and pip only note their arguments."""

import os
import re
import subprocess

import pytest
import torch

from finetune_api import VERSION
from finetune_api.catalog.cuda_builds import CUDA_BUILDS
from tests.support.environment import ROOT

DOCKERFILE = (ROOT / "trainer_image/Dockerfile").read_text().replace("\\\n", "")
TORCH = re.search("^ARG TORCH_VERSION=(.*)", DOCKERFILE, re.MULTILINE)[1]
VISION = re.search("^ARG TORCHVISION_VERSION=(.*)", DOCKERFILE, re.MULTILINE)[1]


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def shell(tmp_path):
    def run(*command, **variables):
        environment = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}", "HOME": str(tmp_path), **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def build_call(shell, tmp_path):
    def call(*arguments, **variables):
        program(tmp_path / "docker", f'[ "$1" != build ] || echo "$@" >{tmp_path}/call')
        done = shell(ROOT / "scripts/build-images.sh", *arguments, **variables)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "call").read_text()

    return call


@pytest.fixture
def install_torch(shell, tmp_path):
    """Runs that step of the Dockerfile, with a pip that prints its arguments and exits with `code`."""

    def run(code=0, **arguments):
        program(tmp_path / "python3", "")
        program(tmp_path / "venv/bin/pip", f'echo "$@"; exit {code}')
        (step,) = re.findall("^RUN (.*TORCH_VERSION.*)", DOCKERFILE, re.MULTILINE)
        versions = {"TORCH_VERSION": TORCH, "TORCHVISION_VERSION": VISION}
        return shell("sh", "-c", step.replace("/opt/", f"{tmp_path}/"), **versions, **arguments)

    return run


def test_an_image_for_a_registry_is_built_for_a_named_platform(build_call):
    assert "--platform linux/amd64" in build_call("push", "example.com/team", "operator")
    assert "--platform linux/arm64" in build_call("push", "example.com/team", "cpu", PLATFORM="linux/arm64")
    assert "--platform" not in build_call("build", "localhost", "cpu")


@pytest.mark.parametrize("build", CUDA_BUILDS.values(), ids=lambda build: build.image_variant)
def test_each_cuda_version_of_the_chart_has_its_image(build_call, build):
    call = build_call("push", "example.com/team", build.image_variant, TORCH_INDEX="https://example.com/whl")
    assert f"--tag example.com/team/finetune-trainer:{VERSION}-{build.image_variant} " in call
    assert f"VARIANT={build.image_variant} --build-arg TORCH_INDEX=https://example.com/whl " in call


def test_only_the_cpu_image_of_a_local_cluster_may_bring_cuda_along(build_call):
    assert "ANY_TORCH" in build_call("build", "localhost", "cpu")
    assert "ANY_TORCH" not in build_call("push", "localhost", "cpu")
    assert "ANY_TORCH" not in build_call("build", "example.com/team", "cpu")


@pytest.mark.parametrize(
    ("arguments", "asked"),
    [
        ({"VARIANT": "cpu"}, f"torch==={TORCH}+cpu"),
        ({"VARIANT": "cpu", "ANY_TORCH": "1"}, f"torch=={TORCH}"),
        ({"VARIANT": "cpu", "TORCH_INDEX": "http://i/whl/"}, f"--index-url http://i/whl/cpu torch==={TORCH}+cpu"),
        ({"VARIANT": "cuda12", "TORCH_INDEX": "http://i"}, f"--index-url http://i/cu126 torch==={TORCH}+cu126"),
        ({"VARIANT": "cuda12", "ANY_TORCH": "1"}, f"torch==={TORCH}+cu126"),
        ({"VARIANT": "cuda", "TORCH_INDEX": "http://i", "ANY_TORCH": "1"}, f"torch==={TORCH}"),
    ],
)
def test_each_variant_asks_for_its_own_build_of_torch_and_no_other(install_torch, arguments, asked):
    *options, torch = asked.split()
    vision = torch.replace("torch", "torchvision").replace(TORCH, VISION)
    assert install_torch(**arguments).stdout.endswith(" ".join(["--timeout 180", *options, vision, f"{torch}\n"]))


def test_a_build_that_cannot_have_its_torch_fails_with_the_cure(install_torch):
    done = install_torch(code=1, VARIANT="cpu")
    assert done.returncode
    assert f"torch==={TORCH}+cpu. Set TORCH_INDEX" in done.stderr


def test_the_locks_have_the_dockerfiles_torch():
    for variant in ("cpu", "cuda"):
        locked = (ROOT / f"trainer_image/{variant}.lock").read_text().split()
        assert {f"torch=={TORCH}", f"torchvision=={VISION}"} <= set(locked)


@pytest.mark.parametrize(("version", "release"), [(12, "12.6"), (13, "13.0")])
def test_the_cards_of_each_cuda_version_are_those_that_torch_names(version, release):
    built_for = torch.cuda.PYTORCH_RELEASES_CODE_CC[release]["x86_64"]
    build = CUDA_BUILDS[version]
    assert (build.oldest_capability, build.newest_generation) == (divmod(min(built_for), 10), max(built_for) // 10)

"""Every Triton kernel that training launches compiles for each generation of card, and fits its shared memory."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.environment import ROOT

CAPABILITIES = (75, 80, 90, 100)


@pytest.fixture(scope="module")
def compile_for():
    folder = subprocess.check_output([ROOT / "scripts/install-triton.sh"], text=True).strip()

    def run(capability, *parts):
        command = [sys.executable, "-m", "tests.support.triton_for_a_card", str(capability), *parts]
        return subprocess.run(
            command, env=os.environ | {"PYTHONPATH": folder}, cwd=ROOT, capture_output=True, text=True
        )

    return run


def kernels_of(ended):
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout.splitlines()[-1]).keys()


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_ligers_kernels_and_trls_head_compile(compile_for, capability):
    stems = ("_rms_norm", "_swiglu", "_geglu_tanh", "")
    wanted = {f"{stem}_{way}_kernel" for stem in stems for way in ("forward", "backward")}
    assert kernels_of(compile_for(capability, "liger", "head")) == wanted


@pytest.mark.long
@pytest.mark.parametrize("capability", CAPABILITIES)
def test_flas_kernels_compile_for_training_and_for_generating(compile_for, capability):
    names = " ".join(kernels_of(compile_for(capability, "fla")))
    assert all(
        part in names for part in ("chunk_gated_delta_rule_fwd", "chunk_gated_delta_rule_bwd", "fused_recurrent")
    )


def test_a_kernel_that_outgrows_a_cards_shared_memory_is_caught(compile_for):
    assert "out of resource: shared memory of _large_product" in compile_for(75, "planted").stderr

import os
import subprocess
import sys

import pytest

from finetune_trainer.agent.pod_environment import take_node_rank


@pytest.mark.parametrize(
    ("variables", "rank"),
    [({"FINETUNE_NODE_RANK": "2"}, 2), ({"PET_NODE_RANK": "3", "RANK": "3", "WORLD_SIZE": "32"}, 3), ({}, 0)],
)
def test_either_back_end_tells_the_rank_and_no_helper_takes_itself_for_a_rank(monkeypatch, variables, rank):
    monkeypatch.setattr(os, "environ", dict(variables))
    assert take_node_rank() == rank
    assert not {"RANK", "WORLD_SIZE"} & os.environ.keys()


def test_the_agent_loads_no_client_that_would_fix_its_authorities_before_the_bundle_is_trusted():
    code = "import sys, finetune_trainer.agent.__main__; print({'aiohttp', 'requests'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

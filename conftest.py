import tempfile

import pytest

from finetune_trainer.patches import lazy_imports
from tests.support.environment import isolate
from tests.support.tiny_model import build_inputs

# Before anything is collected, since the libraries read their settings as they load.
_home = tempfile.TemporaryDirectory(prefix="finetune-tests-")
isolate(_home.name)
# A process of the trainer hides the libraries that its one job does not need. This one runs all kinds of job.
lazy_imports.hide = lambda package: package == "bitsandbytes" and lazy_imports.import_bitsandbytes()


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    return build_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="session")
def ranks():
    from tests.support.forked_ranks import forked_ranks

    with forked_ranks() as train:
        yield train

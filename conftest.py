import tempfile

from tests.support.environment import isolate

# Before anything is collected, since the libraries read their settings as they load.
_home = tempfile.TemporaryDirectory(prefix="finetune-tests-")
isolate(_home.name)

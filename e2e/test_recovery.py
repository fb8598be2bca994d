"""A few of the faults of `make chaos`."""

from random import Random

from e2e.support.faults import endure, start_victim
from tests.support.run_folders import assert_same_run


def test_a_zero_3_job_that_is_evicted_suspended_and_killed_ends_with_the_undisturbed_weights(project):
    undisturbed = start_victim(project, "undisturbed", stage=3, steps=40, slow=None)
    job = start_victim(project, "victim", stage=3, steps=40, slow=1.5)
    random = Random(1)
    for fault in ("eviction", "damaged checkpoint", "SIGKILL to a rank"):
        endure(job, fault, random)
    job.hurry()
    run = job.reaches("Succeeded")["run"]
    undisturbed.reaches("Succeeded")
    assert (run["attempt"], run["disruptions"], run["failures"]) == (4, 1, 1)
    assert_same_run(job.folder(), undisturbed.folder())

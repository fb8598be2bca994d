"""What every status must satisfy, in the unit tests and on the cluster alike."""

from finetune_api.reasons import Reason


def check_status(status):
    phase = status["phase"]
    holding = {each["type"] for each in status["conditions"] if each["status"] == "True"}
    at_rest = {"Succeeded": {"Ready", "Complete"}, "Failed": {"Stalled", "Failed"}, "Suspended": {"Suspended"}}
    assert holding == at_rest.get(phase, {"Reconciling"})
    assert all(each["observedGeneration"] == status["observedGeneration"] for each in status["conditions"])
    assert status["reason"] in set(Reason)
    assert status["message"]
    assert ("completionTime" in status) == (phase in ("Succeeded", "Failed"))
    assert phase != "Succeeded" or "result" in status

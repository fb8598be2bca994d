"""Keeps note of the published run, and rolls the job's followers to it. No follower can fail the job."""

from finetune_api.harmless_text import spelled_out
from finetune_api.reasons import Reason
from finetune_api.status.job import Phase
from finetune_api.status.serving import MAX_FOLLOWERS, FollowerStatus, PublishedRun
from finetune_api.times import timestamp
from finetune_operator.lifecycle.decision import Event, MoveFollower
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.followers import CannotFollowError, Follower

_MOST_EARLIER_RUNS = 8
_LONGEST_MESSAGE = 400


def note_published(draft: Draft) -> None:
    status, ending = draft.status, draft.ledger.conclusion
    if not (ending and status.result and status.result.uri):
        return
    same = status.published if status.published and status.published.run == draft.run.name else None
    if ending.phase == Phase.SUCCEEDED:
        time = same.time if same else status.completion_time or timestamp(draft.now)
        result = status.result
        status.published = PublishedRun(run=draft.run.name, uri=result.uri, also_merged=result.also_merged, time=time)
        status.published.export_uri = next((each.uri for each in result.kept_exports), None)
    elif same and ending.reason == Reason.GATE_FAILED:  # by a later gate. Its followers stay, and no new one comes
        status.published = None


def move_followers(draft: Draft) -> None:
    before = {(each.kind, each.name): each for each in draft.status.followers or []}
    followers = sorted(draft.seen.followers, key=lambda each: (each.kind, each.name))
    after = [_move(draft, each) for each in followers][:MAX_FOLLOWERS]
    for follower, now in zip(followers, after, strict=False):
        earlier = before.get((now.kind, now.name))
        if earlier and not follower.has_rolled_out:
            now.earlier_runs = _still_served(earlier, now.run)
        draft.events += _events(earlier, now)
    draft.status.followers = after or None


def _move(draft: Draft, follower: Follower) -> FollowerStatus:
    published, problem, is_there = draft.status.published, follower.problem, False
    try:
        if published and not (is_there := follower.values == (wanted := follower.values_for(published))):
            draft.actions.append(MoveFollower(follower, follower.patch(wanted)))
            problem = follower.refusal and f"Kubernetes refuses to move it: {follower.refusal}"
    except CannotFollowError as error:
        problem = str(error)
    if not published and follower.run and draft.status.reason == Reason.GATE_FAILED:
        problem = problem or "The job's run has failed its gate, so none is published. The follower is left as it is."
    return FollowerStatus(
        kind=follower.kind,
        name=follower.name,
        run=follower.run and follower.run[:_LONGEST_MESSAGE],
        ready=is_there and follower.has_rolled_out,
        message=problem and spelled_out(problem[:_LONGEST_MESSAGE]),
    )


def _still_served(earlier: FollowerStatus, run: str | None) -> list[str]:
    """The first is the last one that was rolled out, whose pods stay until others are ready."""
    runs = [each for each in dict.fromkeys([*earlier.earlier_runs, earlier.run]) if each and each != run]
    return runs[:1] + runs[1:][1 - _MOST_EARLIER_RUNS :]


def _events(earlier: FollowerStatus | None, now: FollowerStatus) -> list[Event]:
    subject = f"The {now.kind} {now.name}"
    if now.message and not (earlier and earlier.message):
        return [Event(True, Reason.FOLLOWER_STUCK, f"{subject} does not serve the published run. {now.message}")]
    if now.run and earlier and now.run != earlier.run:
        return [Event(False, Reason.FOLLOWER_MOVED, f"{subject} rolls to {now.run}.")]
    return []

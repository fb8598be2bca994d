"""Runs one child, or a pod's ranks, until the work ends, stalls or is stopped."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import Reason
from finetune_api.status.reports import Failure, Outcome
from finetune_trainer.agent import processes, stalls
from finetune_trainer.agent.logs import Logs
from finetune_trainer.agent.peers import ask_peers, wait_for_peers
from finetune_trainer.agent.rendezvous import Rendezvous
from finetune_trainer.agent.watchdog import Watchdog
from finetune_trainer.process.diagnosis import diagnose
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.stopping import AWAITING_REPLIES

_TICK_SECONDS = 0.1
_PEER_CHECK_SECONDS = 2
_YIELD_TO_THE_CULPRIT_SECONDS = 8
_LAST_REPLIES_SECONDS = 25  # within the 30 that Kubernetes gives a pod by default

Children = dict[str, psutil.Popen]  # by name


class Supervisor:
    def __init__(self, job: JobFile, channel: AgentChannel, logs: Logs, node: int) -> None:
        self._job = job
        self._channel = channel
        self._logs = logs
        self._others = [host for index, host in enumerate(job.peers) if index != node]
        self._parent = os.getppid()
        self._earlier_oom_kills = processes.oom_kills()
        self._stacks: dict[str, str] = {}
        self._next_peer_check = self._all_stalled_since = 0.0
        self._stopping_since = 0.0
        self.stop_requests = 0
        self.abort = False
        self.stalled = False
        self.watchdog = Watchdog(channel)

    def wait_for_peers(self) -> bool:
        def is_stopped() -> bool:
            self.watchdog.feed()
            return self.stop_requests > 0

        return wait_for_peers(self._job, self._others, self._channel.config, self._channel.stall_seconds, is_stopped)

    def run(self, name: str, arguments: list[str]) -> Outcome:
        with self.started(arguments, {name: {}}, {}) as children:
            return self.finish(children)

    @contextmanager
    def started(
        self, arguments: list[str], names: dict[str, processes.Variables], defaults: processes.Variables
    ) -> Iterator[Children]:
        """A child for each name, with the variables given for it. None outlives the context."""
        self._channel.forget_processes(list(names))
        with ExitStack() as started:
            children = {}
            for name, variables in names.items():
                children[name] = processes.start(self._channel, name, arguments, defaults, variables)
                started.callback(processes.kill, children[name])
            yield children

    def finish(self, children: Children) -> Outcome:
        try:
            outcome = self._watch(children) or self._post_mortem(children)
        finally:
            for child in children.values():
                processes.kill(child)
            self._logs.pump(to_the_end=True)
        for name in children:
            self._logs.keep_known_fault(name)
        if (failure := outcome.failure) and not failure.log_tail:
            tail = self._logs.tail(next(iter(children)) if failure.rank is None else f"rank-{failure.rank}")
            failure.log_tail = tail[-2048:] if tail and not tail.endswith(failure.message) else None
        return outcome

    def _watch(self, children: Children) -> Outcome | None:
        """None if a process has failed or died."""
        channel, clock, names = self._channel, stalls.StallClock(self._channel), list(children)
        rendezvous = Rendezvous(self._job.peers, channel, names)
        while True:
            self.watchdog.feed()
            self._logs.pump()
            dead = [name for name, child in children.items() if child.poll() is not None]
            outcomes = {name: outcome for name in names if (outcome := channel.outcome(name))}
            if any(outcome.failure for outcome in outcomes.values()) or set(dead) - outcomes.keys():
                return None
            if dead == names:
                return outcomes[names[0]]

            if self.stop_requests or os.getppid() != self._parent:
                channel.ask_to_stop()
                if self.abort or not self._has_something_to_keep(names):
                    return Outcome(kind="Stopped")
            if stall := self._check_for_a_stall(clock.idle_seconds(children.values()), rendezvous, names):
                return Outcome(kind="Failed", failure=stall)
            time.sleep(_TICK_SECONDS)

    def _has_something_to_keep(self, names: list[str]) -> bool:
        """Steps that have been trained, or replies that are paid for and still to come."""
        self._stopping_since = self._stopping_since or time.monotonic()
        has_time = time.monotonic() - self._stopping_since < _LAST_REPLIES_SECONDS
        awaits_replies = any(self._channel.is_busy(name, AWAITING_REPLIES) for name in names)
        return self._channel.report() is not None or (has_time and awaits_replies)

    def _post_mortem(self, children: Children) -> Outcome:
        """Finds the first failure. A rank that died without a word came before those that noticed."""
        channel = self._channel
        time.sleep(_TICK_SECONDS)  # a killed process closes its connections before it shows as dead
        silent = [name for name, child in children.items() if child.poll() is not None and not channel.outcome(name)]
        if not silent:
            outcomes = {name: channel.outcome(name) for name in children}
            failures = {name: each.failure for name, each in outcomes.items() if each and each.failure}
            first = min(
                failures, key=lambda each: (failures[each].reason == Reason.PEER_LOST, channel.outcome_time(each))
            )
            return Outcome(kind="Failed", failure=failures[first])

        self._logs.pump(to_the_end=True)
        victim, rank = silent[0], _rank_of(silent[0])
        if processes.oom_kills() > self._earlier_oom_kills:
            message = f"The kernel killed {victim.replace('-', ' ')} because the pod ran out of memory."
            return Outcome(kind="Failed", failure=Failure(rank=rank, reason=Reason.POD_OUT_OF_MEMORY, message=message))
        failure = diagnose(self._logs.tail(victim), summary=_describe_exit(children[victim].returncode), rank=rank)
        return Outcome(kind="Failed", failure=failure)

    def _check_for_a_stall(self, idle_seconds: float, rendezvous: Rendezvous, workers: list[str]) -> Failure | None:
        now, limit = time.monotonic(), self._channel.stall_seconds()
        if not rendezvous.is_overdue() and idle_seconds < limit:
            self.stalled, self._all_stalled_since = False, 0
            return None
        if not self.stalled:
            self._stacks = stalls.take_stacks(self._channel, workers)
            for worker, stacks in self._stacks.items():
                self._logs.keep(f"{worker}.stacks.txt", stacks or "The process did not answer.\n")
            self.stalled = True  # only now, since the first pod to hear it from all the others ends the attempt
        if now < self._next_peer_check:
            return None
        self._next_peer_check = now + _PEER_CHECK_SECONDS

        peers = ask_peers(self._others, str(self._job.holder))
        if any(peer and not peer.stalled for peer in peers):  # such as one that is still downloading
            self._all_stalled_since = 0
            return None
        if None in peers:  # whatever the stacks say, since a wait for a collective can show in any frame
            message = f"Pod {self._others[peers.index(None)].partition('.')[0]} has stopped answering."
            return Failure(reason=Reason.PEER_LOST, message=f"{message} Check its node.")
        self._all_stalled_since = self._all_stalled_since or now
        if unmet := rendezvous.failure():  # it yields, since a rank may have hung before it could connect
            return unmet if not peers or now - self._all_stalled_since >= _YIELD_TO_THE_CULPRIT_SECONDS else None
        culprit = next((each for each in workers if not stalls.waits_for_others(self._stacks[each])), None)
        if culprit is None and peers and now - self._all_stalled_since < _YIELD_TO_THE_CULPRIT_SECONDS:
            return None
        worker = culprit or workers[0]
        reason, message = Reason.STALLED, f"No step was made and no byte moved for {limit} s."
        if function := self._channel.call():
            reason, message = Reason.SCORER_FAILED, f"{function} has not returned in {limit} s, and was stopped."
        return Failure(
            rank=_rank_of(worker),
            reason=reason,
            message=f"{message} The run folder's logs have every process's Python stack. If one "
            f"{'call' if function else 'step'} can take that long, raise stallSeconds.",
            log_tail="\n".join(reversed(stalls.main_thread(self._stacks[worker])))[-2048:] or None,
        )


def _rank_of(process: str) -> int | None:
    return int(process.removeprefix("rank-")) if process.startswith("rank-") else None


def _describe_exit(code: int) -> str:
    with suppress(ValueError):
        return f"it was killed by {signal.Signals(-code).name}"
    return f"it exited with code {code}"

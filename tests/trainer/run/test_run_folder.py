"""Who may write to a run folder, and which checkpoints count."""

import pytest

from finetune_api.reasons import JobError
from finetune_api.status.facts import CheckpointLayout
from finetune_trainer.run.checkpoints import CheckpointStore
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import ProgressLog, read_metrics
from finetune_trainer.run.records import CommitMarker, MetricsLine, Tally


@pytest.fixture
def holder(job_file):
    def take(**who):
        folder = RunFolder(job_file(**who))
        folder.take_hold()
        return folder

    return take


def save(folder, step):
    store = CheckpointStore(folder)
    store.staging(step).mkdir()
    (store.staging(step) / "weights").write_text(f"of step {step}")
    files = store.secure(step, ["weights"])
    store.commit(CommitMarker(step=step, layout=CheckpointLayout(stage=0, devices=1), tally=Tally(), files=files))
    return store


def line(step):
    return MetricsLine(step=step, total_steps=9, percent=0)


@pytest.mark.parametrize("successor", [{"attempt": 2}, {"owner": "recreated"}])
def test_a_writer_that_was_replaced_commits_nothing(holder, successor):
    zombie = holder()
    store = save(zombie, 1)
    holder(**successor)
    for write in (
        lambda: save(zombie, 2),
        lambda: store.prune(newest=5, keep=0, best=None),
        lambda: ProgressLog(zombie).append(line(2)),
        lambda: zombie.put(store.staging(2), "model"),
    ):
        with pytest.raises(JobError, match="now trains in"):
            write()
    assert (store.committed_steps(), read_metrics(zombie), zombie.store.entries("model")) == ([1], [], [])


def test_an_attempt_that_starts_late_cannot_take_the_folder_from_its_successor(holder):
    successor = holder(attempt=2)
    with pytest.raises(JobError, match="a later attempt"):
        holder(attempt=1)
    assert save(successor, 1).committed_steps() == [1]


@pytest.mark.parametrize("damage", ["commit.json", "weights"])
@pytest.mark.parametrize("how", ["missing", "cut"])
def test_a_checkpoint_with_a_file_missing_or_cut_does_not_count(holder, damage, how):
    folder = holder()
    save(folder, 10)
    store = save(folder, 20)
    path = store.path(store.marker(20)) / damage
    path.unlink() if how == "missing" else path.write_bytes(path.read_bytes()[:5])
    assert store.committed_steps() == [10]


def test_changed_bytes_of_the_same_size_are_found(holder):
    store = save(holder(), 10)
    assert store.check(store.marker(10), ["weights"])
    (store.path(store.marker(10)) / "weights").write_text("of step 99")
    assert not store.check(store.marker(10), ["weights"])


def test_pruning_keeps_the_newest_whole_ones_and_the_best(holder):
    folder = holder()
    for step in (1, 2, 3, 4, 10):
        store = save(folder, step)
    store.reject(store.marker(4))
    store.prune(newest=10, keep=2, best=1)
    assert store.steps() == [10, 3, 1]


def test_rewinding_drops_later_lines_and_a_torn_one_and_counts_the_lost_steps(holder):
    folder = holder()
    journal = ProgressLog(folder)
    journal.rewind(0)
    for step in (1, 2, 3):
        journal.note_step(step)
        journal.append(line(step))
    metrics = folder.local / "metrics.jsonl"
    metrics.write_text(metrics.read_text()[:-9])
    assert journal.rewind(1) == ([line(1)], 2)
    journal.append(line(2))
    assert [each.step for each in read_metrics(folder)] == [1, 2]

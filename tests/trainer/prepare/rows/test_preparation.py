"""Several sources and packing, as they reach the token files."""

import json

import pytest

from finetune_trainer.data.tokens.token_files import read_batches


def test_several_sources_keep_their_weights_and_share_the_held_out_rows(prepare, here):
    (here / "notes.txt").write_text("red cat\n" * 13)
    several = [{"uri": "./train.jsonl"}, {"uri": "./notes.txt", "weight": 3}]
    facts = prepare(
        dataset={"uri": None, "sources": several, "eval": {"fraction": 0.25, "overlap": "keep"}},
        training={"globalBatchSize": 1},
    ).facts
    first, second = json.loads((here / "runs/run/run.json").read_text())["parts"]
    assert (facts.rows, facts.eval_rows) == (30, 10)
    assert second["sequences"] < 13
    assert facts.total_steps == first["sequences"] + 3 * second["sequences"]


@pytest.mark.parametrize("packing", ["whole", "wrapped"])
def test_packing_loses_no_learned_token_and_fills_the_sequences(prepare, here, packing):
    def sequences(output):
        return [row for batch in read_batches(here / output / "run/prepared/train.arrow") for row in batch.to_pylist()]

    def learned(rows):
        return sorted(label for row in rows for label in row["labels"] if label >= 0)

    loose = prepare(output={"uri": "./loose"}).facts
    facts = prepare(dataset={"packing": packing, "maxLength": 64}).facts
    assert (facts.rows, facts.tokens) == (loose.rows, loose.tokens)
    assert learned(sequences("runs")) == learned(sequences("loose"))
    assert len(sequences("runs")) <= facts.tokens // 64 + 2
    assert 60 < facts.longest_row <= 64
    if packing == "whole":
        assert sorted(length for row in sequences("runs") for length in row["seq_lengths"]) == sorted(
            len(row["input_ids"]) for row in sequences("loose")
        )

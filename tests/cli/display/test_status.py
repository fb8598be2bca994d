from finetune_api.status.reports import Result, Sample
from finetune_cli.display.status import describe_result


def test_an_answer_cannot_drive_the_terminal():
    result = Result(steps=1, train_loss=1, samples=[Sample(prompt="a", after="\x1b]0;title\x07b\nc")])
    assert describe_result(result).endswith("After:  \\x1b]0;title\\x07b c")

"""A result in words, safe for a terminal: a model may answer with any character."""

from finetune_api.harmless_text import one_line
from finetune_api.status.reports import Result
from finetune_api.status.score_table import score_table
from finetune_cli.display.text import aligned, counted


def describe_result(result: Result) -> str:
    ending = "Failed its gate" if result.failed_gate else "Succeeded"
    lines = [f"{ending} after {counted(result.steps, 'step')}. The result is in {result.uri}"]
    if result.also_merged:
        lines.append("Servers cannot take this adapter as it is. Serve model/ beside it, which has it merged.")
    lines.append(f"Training loss {result.train_loss:.4f}, as a mean over all steps")
    if result.eval_loss is not None and result.base_eval_loss is not None:
        lines.append(f"Eval loss {result.eval_loss:.4f}, from {result.base_eval_loss:.4f}")
    if result.scores:
        lines += ["", *aligned(score_table(result.scores))]
    if result.gate and result.gate.passed:
        lines += ["", f"The gate holds. {result.gate.note or ''}".strip()]
    for sample in result.samples:
        texts = {"Prompt": sample.prompt, "Before": sample.before, "After": sample.after}
        lines += ["", *(f"{name + ':':8}{' '.join(text.split())}" for name, text in texts.items() if text is not None)]
    return "\n".join(map(one_line, lines))

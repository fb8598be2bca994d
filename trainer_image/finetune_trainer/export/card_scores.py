"""The model card's section of scores. It is replaced by itself, since a run may be evaluated long after delivery."""

import html
import re

from finetune_api.harmless_text import one_line
from finetune_api.spec.exports import export_folder
from finetune_api.status.reports import Result
from finetune_api.status.score_table import export_notes, score_notes, score_table
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.gate_state import EARLIER_SCORES

_SECTION = r"\n## Scores\n.*?(?=\n## |\Z)"
_EVAL_LOSS = r"\| Eval loss \|.*\n"
_FOLLOWING = "\n## How to prompt it\n"


def update_cards(folder: RunFolder, result: Result) -> None:
    """Also those of exports that an earlier gate let through, which stay since a server may use them."""
    exports = {export_folder(each): each for each in folder.store.entries(export_folder("").rstrip("/"))}
    passed = {each.name for each in result.kept_exports}
    for place in ("adapter", "model", *exports):
        if card := folder.store.read(name := f"{place}/README.md"):
            is_unpassed = place in exports and exports[place] not in passed
            folder.store.write(
                name, with_scores(card.decode(errors="replace"), result, is_unpassed=is_unpassed).encode()
            )


def with_scores(card: str, result: Result, *, is_unpassed: bool = False) -> str:
    paragraphs = []
    if result.scores:
        card = re.sub(_EVAL_LOSS, "", card, count=1)  # it is among the scores, which may be of corrected rows
        headings, *rows = score_table(result.scores, result.exports)
        lines = [f"| {' | '.join(map(as_markdown_text, row))} |" for row in (headings, ["---"] * len(headings), *rows)]
        paragraphs += ["On held-out rows, answered greedily.", "\n".join(lines)]
        paragraphs += map(as_markdown_text, score_notes(result.scores))
    paragraphs += map(as_markdown_text, export_notes(result.exports))
    if is_unpassed:
        paragraphs.append("**This export is left from earlier. It has not passed the run's present gate.**")
    elif (gate := result.gate) and gate.unchecked:
        paragraphs.append("**Its gate has not been checked.**" + f" {EARLIER_SCORES}" * bool(result.scores))
    elif gate := result.gate:
        paragraphs.append("It passed its gate." if gate.passed else "**It failed its gate.**")
        paragraphs += map(as_markdown_text, [*gate.failures, gate.note] if gate.note else gate.failures)
    section = "\n\n".join(["\n## Scores", *paragraphs]) + "\n" if paragraphs else ""
    before, following, after = re.sub(_SECTION, "", card, count=1, flags=re.DOTALL).partition(_FOLLOWING)
    return before + section + following + after


def as_markdown_text(value: str) -> str:
    return re.sub(r"([\\`*_|\[\]])", r"\\\1", html.escape(one_line(" ".join(value.split())), quote=False))

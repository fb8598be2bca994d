"""The JSON schema of a run's answers, if they are all JSON or all labels, for a server's guided decoding."""

import json
from pathlib import Path

from genson import SchemaBuilder

from finetune_api.base import Json
from finetune_api.spec.metrics import JSON_FIELD
from finetune_trainer.run.questions import QUESTIONS_FILE, parse_questions
from finetune_trainer.run.task import SAMPLE_FOLDER, TASK_FILE, Task
from finetune_trainer.runtime.files import write_json
from finetune_trainer.runtime.redaction import BLANK, blanked

SCHEMA_FILE = "answer.schema.json"


def write_answer_schema(prepared: Path) -> None:
    """From the sample of training rows and the classes, which a run has if it holds rows out."""
    sample = prepared / SAMPLE_FOLDER / QUESTIONS_FILE
    if not sample.exists():
        return
    questions = parse_questions(sample.read_bytes(), None)
    if not questions or any(each.expected_calls or each.answer_start or not each.expected for each in questions):
        return
    classes = Task.model_validate_json((prepared / TASK_FILE).read_bytes()).classes
    labels = {metric: [each.label for each in rows if each.trained] for metric, rows in classes.items()}
    schema = _of_json([each.expected or "" for each in questions], labels)
    if schema is None and "exactMatch" in labels:
        schema = {"type": "string", "enum": labels["exactMatch"]}
    if schema and BLANK not in json.dumps(blanked(schema)):  # with a secret blanked out, it would allow a wrong answer
        write_json(prepared / SCHEMA_FILE, schema)


def _of_json(answers: list[str], labels: dict[str, list[str]]) -> Json | None:
    """Its keys are in the answers' order, which a server then keeps to."""
    builder = SchemaBuilder(schema_uri=None)
    try:
        for value in map(json.loads, answers):
            if not isinstance(value, dict | list):
                return None
            builder.add_object(value)
    except (ValueError, RecursionError):
        return None
    schema: Json = builder.to_schema()
    for name, field in schema.get("properties", {}).items():
        if field.get("type") == "string" and (values := labels.get(JSON_FIELD + name)):
            field["enum"] = values
    return schema

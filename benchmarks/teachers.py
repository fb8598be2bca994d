"""What SmolLM2-135M-Instruct learns from a teacher, from thumbs and from a tool, and how a real judge scores it.

The tasks are made up by a program. It fails if the student is over 5 points behind its teacher, if the tuned judge is
wrong on over a tenth of the answers, or if the thumbs or the tool bring no gain.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from importlib.resources import files
from pathlib import Path
from statistics import fmean

from huggingface_hub import snapshot_download
from transformers.utils import get_json_schema

import finetune
from benchmarks.defaults import LARGER, SMALL
from benchmarks.support import calculator
from benchmarks.support.small_tasks import Row, dates
from finetune_api.status.reports import Result, Score
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.judge import request_for
from tests.support.model_servers import convert_to_gguf, llama_cpp
from tests.support.run_folders import method_metric
from tests.support.tiny_model import write_jsonl

TEACHERS_ROWS, PROMPTS, MOST_POINTS_BEHIND = 300, 300, 5
WARM_UP_ROWS, GRPO_STEPS = 96, 20
WARM_UP_DATES, RATED_ROWS = 240, 180
JUDGES_ROWS, LEAST_AGREEMENT = 200, 0.9
_RUBRIC = "The answer is exactly the expected one."
_AS_GGUF = {"merge": True, "exports": [{"format": "gguf", "quantization": "q8_0"}]}
_SCORED = {"scorers": [{"type": "exactMatch"}], "prompted": {"examples": 0}, "maxNewTokens": 24, "gate": []}


def tune(work: Path, name: str, model: str, **spec: object) -> Result:
    common = {"model": {"uri": model}, "lora": {}, "compute": {"accelerator": "cpu"}, "runName": name}
    spec["output"] = {"uri": str(work), **spec.get("output", {})}
    (work / f"{name}.json").write_text(json.dumps(common | spec))
    return finetune.run(common | spec, name=name, check=False)


def as_rows(pairs: list[Row]) -> list[dict]:
    return [{"prompt": prompt, "completion": answer} for prompt, answer in pairs]


def exact_match(result: Result) -> Score:
    return next(each for each in result.scores if each.metric == "exactMatch")


def learn_from_a_teacher(work: Path) -> bool:
    """Neither student sets `training`, so both make the same steps."""
    task = dates(TEACHERS_ROWS + PROMPTS)
    known = write_jsonl(work / "known.jsonl", as_rows(task.trained[:TEACHERS_ROWS]))
    rows = {"uri": str(known), "systemPrompt": task.instruction}
    tune(work, "teacher", f"hf://{LARGER}", dataset=rows, output=_AS_GGUF)

    asked = [{"prompt": prompt} for prompt, _ in task.trained[TEACHERS_ROWS:]]
    rows["uri"] = str(write_jsonl(work / "asked.jsonl", asked))
    rows["eval"] = {"uri": str(write_jsonl(work / "scored.jsonl", as_rows(task.scored)))}
    with llama_cpp(next((work / "teacher").rglob("*.gguf"))) as server:
        served = {"uri": f"{server.url}/v1", "model": "teacher"}
        taught = tune(work, "sft", f"hf://{SMALL}", dataset=rows | {"teacher": served}, evaluation=_SCORED)
    distill = {"teacher": {"uri": str(work / "teacher/model")}, "maxCompletionLength": _SCORED["maxNewTokens"]}
    distilled = tune(
        work, "distill", f"hf://{SMALL}", dataset=rows, evaluation=_SCORED, method="distill", distill=distill
    )
    for name, result in (("SFT", taught), ("distill", distilled)):
        score = exact_match(result)
        print(
            f"{name}, {result.steps} steps: {score.tuned:.0%} right ({score.low:.0%} to {score.high:.0%}); "
            f"untuned {score.base:.0%}, teacher {score.teacher:.0%}"
        )
    return 100 * (exact_match(taught).teacher - exact_match(taught).tuned) <= MOST_POINTS_BEHIND


def judge_the_student(work: Path) -> bool:
    """Needs the runs of the teacher's part. The true verdict on an answer is whether it matches exactly."""
    choose, shown = random.Random(0), []
    for number, (prompt, right) in enumerate(dates(JUDGES_ROWS).trained):
        place, other = choose.randrange(len(right)), choose.randint(1, 9)
        slip = f"{right[:place]}{(int(right[place]) + other) % 10}{right[place + 1 :]}"
        given = right if number % 2 else choose.choice([slip, slip, prompt, f"The date is {prompt}."])
        _, chat = request_for(_RUBRIC, Question(prompt=prompt, expected=right), Answer(text=given))
        shown.append({"messages": [*chat, {"role": "assistant", "content": "PASS" if given == right else "FAIL"}]})
    rows = {"uri": str(write_jsonl(work / "verdicts.jsonl", shown))}
    tune(work, "judge", f"hf://{LARGER}", dataset=rows, output=_AS_GGUF)
    weights = snapshot_download(LARGER, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    untuned = convert_to_gguf(weights, work / "untuned.gguf")

    shares = {}
    for name, file in (("untuned", untuned), ("tuned", next((work / "judge").rglob("*.gguf")))):
        with llama_cpp(file) as server:
            judge = {"type": "judge", "uri": f"{server.url}/v1", "model": name, "rubric": _RUBRIC}
            spec = json.loads((work / "sft.json").read_text())
            spec["evaluation"]["scorers"].append(judge)
            finetune.run(spec, name="sft", check=False)
        lines = map(json.loads, (work / "sft/evaluation.jsonl").read_text().splitlines())
        verdicts = Counter((each["exactMatch"], each["judge"]) for line in lines for each in line["scores"].values())
        shares[name] = (verdicts[0, 0] + verdicts[1, 1]) / verdicts.total()
        print(
            f"The {name} judge passes {verdicts[1, 1]} of {verdicts[1, 0] + verdicts[1, 1]} right answers, and "
            f"{verdicts[0, 1]} of {verdicts[0, 0] + verdicts[0, 1]} wrong ones"
        )
    return shares["tuned"] >= LEAST_AGREEMENT


def learn_from_thumbs(work: Path) -> bool:
    """The first model has learned to swap day and month half of the time. A third of the rated rows show that fault."""
    task, marks = dates(WARM_UP_DATES + RATED_ROWS), random.Random(0)

    def rated(pairs: list[Row], share_of_bad: float) -> list[dict]:
        rows = [row | {"label": marks.random() >= share_of_bad} for row in as_rows(pairs)]
        for row in (each for each in rows if not each["label"]):
            right = row["completion"]
            row["completion"] = right[:4] + right[6:] + right[4:6]
            row["label"] = row["completion"] == right
        return rows

    mixed = [{key: row[key] for key in ("prompt", "completion")} for row in rated(task.trained[:WARM_UP_DATES], 1 / 2)]
    rows = {"uri": str(write_jsonl(work / "mixed.jsonl", mixed)), "systemPrompt": task.instruction}
    tune(work, "first", f"hf://{SMALL}", dataset=rows, output={"merge": True})
    rows["uri"] = str(write_jsonl(work / "rated.jsonl", rated(task.trained[WARM_UP_DATES:], 1 / 3)))
    rows["eval"] = {"uri": str(write_jsonl(work / "good.jsonl", rated(task.scored, 0)))}
    result = tune(work, "kto", str(work / "first/model"), method="kto", dataset=rows, evaluation=_SCORED)
    score = exact_match(result)
    print(f"KTO, {result.steps} steps: {score.base:.0%} right before, and {score.tuned:.0%} after")
    return score.low > score.base


def learn_to_call_a_tool(work: Path) -> bool:
    """Half of the warm-up's answers call the tool, and the others state the product, which the model cannot learn."""
    choose, schema = random.Random(0), get_json_schema(calculator.multiply)
    pairs = [(choose.randrange(100, 1000), choose.randrange(11, 100)) for _ in range(WARM_UP_ROWS + 100)]

    def shown(number: int, a: int, b: int) -> dict:
        call = {"type": "function", "function": {"name": "multiply", "arguments": {"a": a, "b": b}}}
        calling = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": str(a * b)}]
        turns = [{"role": "user", "content": f"What is {a} times {b}?"}, *calling * (number % 2)]
        return {"messages": [*turns, {"role": "assistant", "content": f"It is {a * b}."}], "tools": [schema]}

    warm_up = write_jsonl(work / "shown.jsonl", [shown(n, *each) for n, each in enumerate(pairs[:WARM_UP_ROWS])])
    template = {"chatTemplate": (files("trl") / "chat_templates/qwen2_5.jinja").read_text()}
    tune(work, "warm", f"hf://{SMALL}", dataset={"uri": str(warm_up)}, tokenizer=template, output={"merge": True})

    asked = [{"prompt": f"What is {a} times {b}?", "completion": str(a * b)} for a, b in pairs[WARM_UP_ROWS:]]
    tools = [{"uri": calculator.__file__, "function": "multiply"}]
    result = tune(
        work,
        "grpo",
        str(work / "warm/model"),
        method="grpo",
        grpo={"rewards": [{"type": "number"}], "tools": tools, "maxCompletionLength": 96},
        dataset={"uri": str(write_jsonl(work / "products.jsonl", asked)), "eval": {"rows": 48, "overlap": "keep"}},
        training={"maxSteps": GRPO_STEPS, "globalBatchSize": 16, "learningRate": 1e-4},
        reporting={"everySteps": 1},
    )
    calls = list(method_metric(work / "grpo", "toolCalls").values())
    print(f"The reward on held-out prompts: {-result.base_eval_loss:.2f} before, and {-result.eval_loss:.2f} after")
    print(f"Calls for each completion: {fmean(calls[:3]):.2f} in the first steps, {fmean(calls[-3:]):.2f} in the last")
    return result.eval_loss < result.base_eval_loss


def main() -> None:
    parts = {
        "teacher": learn_from_a_teacher,
        "judge": judge_the_student,
        "thumbs": learn_from_thumbs,
        "tool": learn_to_call_a_tool,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--keep", type=Path, help="an empty folder in which to keep the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = (options.keep or Path(folder)).resolve()
        work.mkdir(exist_ok=True)
        have_passed = [parts[name](work) for name in options.only]
    sys.exit(not all(have_passed))


if __name__ == "__main__":
    main()

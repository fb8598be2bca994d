"""`make serve-check [MODEL=folder]`: a model answers alike under transformers 5 and 4.57, llama.cpp and Ollama.

The two servers are sent the bare question, so the system prompt must come from the delivered files.
"""

import json
import sys
import tempfile
from pathlib import Path

from transformers import AutoTokenizer
from transformers.utils import logging

from tests.support import greedy_answers, model_servers
from tests.support.environment import ROOT

QUESTIONS = [  # none is among the demo's rows
    "You billed me for a month that I did not use.",
    "My box still has not been delivered.",
    "I need a new password.",
    "The editor freezes when I type.",
    'Order 20417 says "shipped", but it is not here.',
    "Why was I charged €12 at the café?",
]


def newest_demo_model() -> Path:
    if not (found := list(ROOT.glob("runs/tickets/*/model"))):
        sys.exit("runs/tickets holds no merged model. Run `make demo` first, or name a folder: MODEL=path/to/model.")
    return max(found, key=lambda folder: folder.stat().st_mtime)


def through_ollama(folder: Path) -> list[tuple[str, str, int]]:
    """Each answer, with its prompt and that one's length in tokens."""
    options = {"temperature": 0, "repeat_penalty": 1, "num_predict": greedy_answers.ANSWER_TOKENS, "num_thread": 2}
    with tempfile.TemporaryDirectory() as home, model_servers.ollama(Path(home)) as server:
        server.create("tuned", folder)
        chats = [[{"role": "user", "content": each}] for each in QUESTIONS]
        replies = [server.chat("tuned", each, options=options) for each in chats]
        prompts = [server.chat("tuned", each, options=options, _debug_render_only=True) for each in chats]
    if errors := [reply["error"] for reply in replies if "error" in reply]:
        sys.exit(f"Ollama could not answer: {errors[0]}")
    return [
        (reply["message"]["content"].strip(), prompt["_debug_info"]["rendered_template"], reply["prompt_eval_count"])
        for reply, prompt in zip(replies, prompts, strict=True)
    ]


def through_llama_cpp(folder: Path) -> list[tuple[str, str, int]]:
    """The same, by the commands on the model's card."""
    chats = [{"messages": [{"role": "user", "content": each}]} for each in QUESTIONS]
    with tempfile.TemporaryDirectory() as home:
        file = model_servers.convert_to_gguf(folder, Path(home, "tuned.gguf"))
        arguments = json.dumps(json.loads((folder / "prompting.json").read_bytes())["templateArgs"])
        with model_servers.llama_cpp(file, "--chat-template-kwargs", arguments) as server:
            replies = [
                server.post("v1/chat/completions", **each, max_tokens=greedy_answers.ANSWER_TOKENS) for each in chats
            ]
            prompts = [server.post("apply-template", **each)["prompt"] for each in chats]
    return [
        (reply["choices"][0]["message"]["content"].strip(), prompt, reply["usage"]["prompt_tokens"])
        for reply, prompt in zip(replies, prompts, strict=True)
    ]


def main(folder: Path) -> None:
    if not (folder / "Modelfile").exists():
        sys.exit(f"{folder} has no Modelfile. Name a run's model/ folder; an adapter needs output.merge.")
    print(f"==> Asking {folder}", flush=True)
    logging.disable_progress_bar()
    new = list(greedy_answers.answers(folder, QUESTIONS))
    (old,) = model_servers.answers_under_transformers_4({folder: QUESTIONS})
    differing = 0
    tokenizer = AutoTokenizer.from_pretrained(folder)
    servers = {"llama.cpp": through_llama_cpp(folder), "Ollama": through_ollama(folder)}
    for number, (question, ours, older) in enumerate(zip(QUESTIONS, new, old, strict=True)):
        text, served = tokenizer.decode(ours["prompt"]), {name: each[number] for name, each in servers.items()}
        answers = {f"transformers {each['version']}": each["answer"] for each in (ours, older)}
        answers |= {name: answer for name, (answer, _, _) in served.items()}
        right_prompts = text, text.removeprefix(tokenizer.bos_token or "")
        drift = max(abs(first - second) for first, second in zip(ours["logits"], older["logits"], strict=True))
        faults = {
            "the answers differ": len(set(answers.values())) > 1,
            "the answer is empty": not all(answers.values()),
            "the prompts' tokens differ": ours["prompt"] != older["prompt"],
            **{f"{name}'s prompt differs": prompt not in right_prompts for name, (_, prompt, _) in served.items()},
            f"the logits differ by {drift:.2g}": drift > 1e-3,
        }
        print(
            question, *(f"  {who:20} {json.dumps(text, ensure_ascii=False)}" for who, text in answers.items()), sep="\n"
        )
        for name, (_, _, length) in served.items():
            if length != len(ours["prompt"]):  # Ollama splits text by rules of its own, for the base model too
                print(f"  Note: {name} makes {length} tokens of that prompt, and transformers {len(ours['prompt'])}.")
        if found := [fault for fault, is_there in faults.items() if is_there]:
            print(f"  WRONG: {'; '.join(found)}")
            differing += 1
    if differing:
        sys.exit(f"{differing} of the {len(QUESTIONS)} questions were not answered alike.")
    print(f"All four give the same answers to the {len(QUESTIONS)} questions.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else newest_demo_model())

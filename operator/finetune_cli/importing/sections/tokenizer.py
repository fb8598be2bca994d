"""spec.tokenizer.chatTemplate, from a file or from the name by which a tool knows a chat format."""

from pathlib import Path

from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.settings import quoted
from finetune_cli.manifest.kubectl_yaml import read_text

END_OF_TURN = {"chatml": "<|im_end|>", "llama3": "<|eot_id|>"}
_START_OF_TURN = {"chatml": "<|im_start|>{}\\n", "llama3": "<|start_header_id|>{}<|end_header_id|>\\n\\n"}


def put_chat_format(draft: Draft, setting: str, name: str, *, trims: bool = False) -> None:
    """The two formats that are often put on a base model are written out. The rest belong to one model family."""
    if name not in END_OF_TURN:
        text = (
            f"the job uses the tokenizer's own chat template, not the tool's version of {quoted(name)}. Compare with "
            "`finetune data`; for a base model, set tokenizer.chatTemplateFrom"
        )
        draft.note(Kind.DIFFERS, setting, text)
        return
    start, end = _START_OF_TURN[name], END_OF_TURN[name] + ("\\n" if name == "chatml" else "")
    content = "(message.content | trim)" if trims else "message.content"
    lines = [
        *(["{{- bos_token }}"] if name == "llama3" else []),
        "{%- for message in messages %}",
        "{{- '" + start.format("' + message.role + '") + f"' + {content} + '{end}' " + "}}",
        "{%- endfor %}",
        "{%- if add_generation_prompt %}{{- '" + start.format("assistant") + "' }}{%- endif %}",
    ]
    draft.put("tokenizer.chatTemplate", "\n".join(lines))


def read_template(path: Path) -> str:
    return read_text(str(path)).replace("\r\n", "\n")

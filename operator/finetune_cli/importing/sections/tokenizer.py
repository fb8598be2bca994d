"""spec.tokenizer, from the names by which axolotl and LLaMA-Factory know chat formats."""

from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.settings import shown

END_OF_TURN = {"chatml": "<|im_end|>", "llama3": "<|eot_id|>"}
_START_OF_TURN = {"chatml": "<|im_start|>{}\\n", "llama3": "<|start_header_id|>{}<|end_header_id|>\\n\\n"}


def put_chat_format(draft: Draft, setting: str, name: str, *, trims: bool = False) -> None:
    """The two formats that are often put on a base model are written out. The rest belong to one model family."""
    if name not in END_OF_TURN:
        text = (
            f"the job uses the tokenizer's own chat template, not the tool's version of {shown(name)}. Compare with "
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

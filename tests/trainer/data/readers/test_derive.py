"""dataset.derive: what a template makes of a row, and what it may not do."""

import datetime
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from finetune_api.reasons import JobError
from finetune_trainer.data import limits
from tests.support.file_rows import Reading

TICKETS = 'Export of May\n\nTicket ID,subject,body,team,priority\n7,Café,"It\'s <late>,\n{{ 1 + 1 }}",billing,2\n'
TRIAGE = {"prompt": "{{ subject }}\n\n{{ body }}", "completion": '{{ {"team": team, "priority": priority} | tojson }}'}
ROW = {"a": "é<'", "n": 3, "f": 4.0, "yes": True, "null": None, "tags": ["x", None], "items": "5", "Two Words": "w"}


@pytest.fixture
def derived(tmp_path):
    def derive(template):
        return Reading(tmp_path / "a.jsonl", json.dumps(ROW), derive={"text": template}).column("text")[0]

    return derive


def test_a_ticket_export_becomes_prompts_and_answers_and_its_text_stays_text(tmp_path):
    reading = Reading(tmp_path / "a.csv", TICKETS, derive=TRIAGE)
    assert reading.column("prompt") == ["Café\n\nIt's <late>,\n{{ 1 + 1 }}"]
    assert reading.column("completion") == ['{"team": "billing", "priority": "2"}']
    assert [reading.source.derives_from(name) for name in ("body", "Ticket ID")] == [True, False]


def test_a_row_of_totals_gets_no_answer_from_the_template_s_own_words(tmp_path):
    assert Reading(tmp_path / "a.csv", TICKETS + "Total,1,,,\n", derive=TRIAGE).column("completion")[1] == ""


def test_derived_columns_are_what_is_learned(preview, here):
    (here / "a.csv").write_text("colour,animal\nred,cat\n")
    derive = {"prompt": "say {{ colour }}", "completion": "{{ animal }} done"}
    (here / "a.jsonl").write_text('{"prompt": "say red", "completion": "cat done"}')
    shown = preview(dataset={"uri": "./a.csv", "derive": derive})
    assert shown.examples == preview(dataset={"uri": "./a.jsonl"}).examples


def test_a_table_decodes_the_columns_that_templates_read_and_each_sees_the_stored_row(tmp_path):
    table = pa.table({"prompt": ["q"], "Due On": [datetime.date(2026, 3, 1)], "image": [b"\xff"]})
    pa.parquet.write_table(table, tmp_path / "a.parquet")
    derive = {"prompt": "{{ prompt }}?", "completion": '{{ prompt }} {{ row["Due On"] }}'}
    (row,) = Reading(tmp_path / "a.parquet", derive=derive).rows()
    assert (row["prompt"], row["completion"], row["image"]) == ("q?", "q 2026-03-01", None)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ n }} {{ f }} {{ yes }} [{{ null }}] {{ tags }}", '3 4 true [] ["x", null]'),
        ("{{ {'z': a, 'a': null} | tojson }}", '{"z": "é<\'", "a": null}'),
        ("{{ a | int(7) }} {{ items | float }}", "7 5"),
        ("{{ a ~ null }}{{ null | upper }}{{ tags | join('+') }}", "é<'x+"),
        ("{{ null | default('-') }}{{ absent | default('-') }}{{ 'none' if null is none }}", "--none"),
        ("{{ row['Two Words'] }} {{ items | int + n }}{{ row.get('absent') }}", "w 8"),
        ("{% if absent is defined %}{{ absent }}{% endif %}{{ tags | select | map('upper') }}", '["X"]'),
    ],
)
def test_values_never_come_out_in_pythons_notation(derived, template, text):
    assert derived(template) == text


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ tag }}", 'line 1: dataset.derive.text uses "tag", which the row lacks.*Did you mean tags'),
        ("{{ [absent] }}", 'uses "absent"'),
        ("{{ {'k': absent} | tojson }}", 'uses "absent"'),
        ("{{ a + n }}", "line 1: dataset.derive.text fails with TypeError"),
        ("{{ a | int }}", "is no number, and the filter has no default"),
        ("{{ null | float }}", "is no number"),
        ("{{ Tags | default('') }}", 'uses "Tags", but the column is spelt "tags"'),
        ("{{ a.upper }}", r"needs \(\) after it"),
        ("{{ Two Words }}", "dataset.derive.text is no Jinja"),
        ("{{ a.__class__.__mro__ }}", "unsafe"),
        ("{{ tags.append(1) }}", "unsafe"),
        ("{{ 'x' * 10**10 }}", "needs more than 256 MiB"),
        ("{{ a | center(10**10) }}", "needs more than 256 MiB"),
        ("{{ a * 2000000 }}", "with its derived columns, is longer than"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "calls itself without end"),
    ],
)
def test_a_template_that_cannot_work_is_named(derived, template, words):
    with pytest.raises(JobError, match=words):
        derived(template)


@pytest.mark.parametrize(
    "template", ["{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "{{ 9 ** (9**9) }}"]
)
def test_a_template_that_takes_too_long_is_stopped(derived, monkeypatch, template):
    monkeypatch.setattr(limits, "TEMPLATE_SECONDS", 0.1)
    with pytest.raises(JobError, match=r"dataset\.derive\.text takes more than 0\.1 s"):
        derived(template)

"""From a doccano export to a tuned model, and back to offsets and scores."""

import json

import pytest
from commands import parse_lines, printed, refusal, succeed, write_rows
from tiny_chat import memorize, small_model

SCHEMA = json.dumps({"ship": ["port"], "船": []})


def entity(number, label, start, end):
    return dict(id=number, label=label, start_offset=start, end_offset=end)


ENGLISH = dict(
    text='Ida, not Idas, left "Rio" as Ida.',
    entities=[entity(1, "ship", 0, 3), entity(2, "city", 20, 25), entity(3, "ship", 29, 32)],
    relations=[dict(from_id=ship, to_id=2, type="port") for ship in (1, 3)],
)
CHINESE = dict(text="😀海星号到港", label=[[1, 4, "船"]])


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("doccano") / "all.jsonl", [ENGLISH, CHINESE])


@pytest.fixture(scope="module")
def model(labelled):
    base = small_model(labelled.parent, width=64)
    rows = printed("extract", base, "--schema", SCHEMA, "--rows-from", labelled)
    answers = [row["messages"][1]["content"] for row in rows]
    assert answers == ['["Ida", "Ida"]', '["\\"Rio\\""]', "[]", "[]", '["海星号"]']
    return memorize(base, rows, max_steps=400, learning_rate=0.005)


def test_a_tuned_model_gives_offsets_in_characters(model, labelled):
    port = dict(port=[dict(text='"Rio"', start=20, end=25)])
    ships = [dict(text="Ida", start=at, end=at + 3, relations=port) for at in (0, 29)]
    wanted = [dict(ship=ships), {"船": [dict(text="海星号", start=1, end=4)]}]
    assert printed("extract", model, "--schema", SCHEMA, labelled) == wanted
    assert printed("extract", model, "--schema", SCHEMA, CHINESE["text"]) == wanted[1:]
    piped = succeed("extract", model, "--schema", "船", options=dict(input=CHINESE["text"]))
    assert parse_lines(piped.stdout) == wanted[1:]


def test_rows_on_standard_input_and_files_that_are_missing(model, labelled):
    piped = succeed(
        "extract", model, "--schema", "船，ship", options=dict(input=labelled.read_text())
    )
    assert [list(line) for line in parse_lines(piped.stdout)] == [["ship"], ["船"]]
    assert "notes.md" in refusal("extract", model, "--schema", "ship", "notes.md")
    assert "labels.yaml" in refusal("extract", model, "--schema", "labels.yaml", "a text")


def test_labels_that_do_not_match_are_named(model, labelled):
    log = succeed("extract", model, "--schema", '{"ship": "prot"}', "--rows-from", labelled).stderr
    assert 'nothing has the label "prot"' in log and '"port", which is used 2 time(s)' in log


def test_scores_count_exact_mentions(model, tmp_path):
    other = ENGLISH | dict(entities=[*ENGLISH["entities"][:2], entity(3, "ship", 9, 13)])
    file = write_rows(tmp_path / "other.jsonl", [other, CHINESE | dict(label=[])])
    lines = printed("extract", model, "--schema", SCHEMA, "--score", file)
    totals = [[line[key] for key in ("precision", "recall", "f1")] for line in lines]
    totals = [total for total, line in zip(totals, lines, strict=True) if line["label"] is None]
    assert totals == [[1 / 3, 1 / 2, 2 / 5], [1 / 2, 1 / 2, 1 / 2]]


def test_windows_cover_a_long_text_once(tmp_path):
    text = "".join(f"Ida {'海' * (n % 3)}{n}. " for n in range(12))
    starts = [at for at in range(len(text)) if text.startswith("Ida", at)]
    file = write_rows(
        tmp_path / "long.jsonl", [dict(text=text, label=[[at, at + 3, "ship"] for at in starts])]
    )
    base, options = small_model(tmp_path, width=64), ["--schema", "ship", "--window", 48]
    rows = printed("extract", base, *options, "--rows-from", file)
    assert len(rows) > 3
    model = memorize(base, rows, max_steps=400, learning_rate=0.005)
    [found] = printed("extract", model, *options, text)
    assert [mention["start"] for mention in found["ship"]] == starts


def test_an_untrained_model_can_only_quote(tmp_path):
    model, text = memorize(small_model(tmp_path), max_steps=1), 'a"\\\n中é, [b] \x01 文'
    labels = ",".join(f"kind{n}" for n in range(20))
    [found] = printed("extract", model, "--schema", labels, text)
    mentions = [mention for kind in found.values() for mention in kind]
    assert all(text[each["start"] : each["end"]] == each["text"] for each in mentions)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (dict(text="ab", label=[[0, 3, "ship"]]), "label[0][1] is 3; expected an offset"),
        (dict(text="ab", label=[[1, 1, "ship"]]), "a span with some text"),
        (dict(text="ab"), "entities is missing"),
        (ENGLISH | dict(relations=[dict(from_id=1, to_id=9, type="port")]), "to_id is 9"),
    ],
)
def test_a_bad_export_is_named(row, words, model, tmp_path):
    file = write_rows(tmp_path / "bad.jsonl", [CHINESE, row])
    message = refusal("extract", model, "--schema", SCHEMA, "--score", file)
    assert "bad.jsonl:2: " in message and words in message

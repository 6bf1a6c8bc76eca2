"""`pccore language generate`, and batches of JSON Lines."""

import json
import re
import shlex
from pathlib import Path

import pytest
from toy_language import toy_run

import pccore as pc
import pclanguage as pl
from pccore.cli import main
from pclanguage.generation import batches

ROWS = [
    {"id": "first", "keywords": ["dog", ["cat", "car"]], "inflect": False},
    {"Regex": "[0-9]{2}", "Max-Tokens": 3},
    {"id": 7, "keywords": "xyz", "inflect": False, "max_tokens": 2},
    {"id": "typo", "keyword": ["dog"]},
    {"constraint": {"any": [{"suffix": "!"}, {"phrases": ["a b"]}], "not": {"max_words": 1}}, "prefix": "A"},
]
QUICK = "--beams 2 --max-tokens 8"


@pytest.fixture
def generate(tiny_lm, tmp_path, monkeypatch, capsys):
    """The command's JSON, or its one message. It runs beside a run folder and a file of requests."""
    monkeypatch.chdir(tmp_path)
    toy_run(tiny_lm).save("hmm")
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))

    def run(line, status=0):
        capsys.readouterr()
        assert main(shlex.split(f"language generate hmm {line} --json")) == status
        out, err = capsys.readouterr()
        return err.partition("Error: ")[2] if status else json.loads(out)

    return run


def answers(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_one_request(generate):
    answer = generate(f"--keywords 'dog, cat|car' --no-inflect --ordered --case exact --suffix . --prefix The {QUICK}")
    assert re.fullmatch(r"The.*\bdog\b.*\bca[tr]\b.*\.", answer["text"], re.DOTALL)
    assert len(answer["spans"]) == 2 and 0 < answer["probability"] < 1
    drawn = generate("--infill 'A ___ ran' --sample --count 3 --max-tokens 8")["candidates"]
    assert [bool(re.fullmatch("A .+ ran", one["text"], re.DOTALL)) for one in drawn] == [True] * 3


def test_each_row_has_its_id_and_its_text_or_error(generate):
    with Path("in.jsonl").open("a") as stream:
        stream.write('\n{"keywords": [\n[1]\n{"ban": "a", "ban": "b"}\n{"ordered": "no"}\n{"all": 3}\n')
    counts = generate(f"--prompts in.jsonl --out out.jsonl {QUICK}")
    rows = answers()
    assert (counts["rows"], counts["errors"], counts["satisfied"]) == (10, 7, 3)
    assert [row["id"] for row in rows] == ["first", 2, 7, "typo", 5, 7, 8, 9, 10, 11]
    assert re.fullmatch(r"\d\d", rows[1]["text"]) and rows[4]["text"].startswith("A")
    assert "at least 3 tokens" in rows[2]["error"] and "in.jsonl, line 4: There is no key 'keyword'" in rows[3]["error"]
    assert "line 7: This is not JSON" in rows[5]["error"] and "repeats a key" in rows[7]["error"]
    assert sorted(path.name for path in Path().iterdir()) == ["hmm", "in.jsonl", "out.jsonl"]
    assert "--force" in generate("--prompts in.jsonl --out out.jsonl", 2)


def test_options_hold_for_every_row_of_a_file_from_windows(generate):
    Path("in.jsonl").write_bytes('{"keywords": "dog"}\r\n\r\n{"keywords": ["café"]}\r\n'.encode("utf-8-sig"))
    generate(f"--prompts in.jsonl --out out.jsonl --keywords cat --no-inflect {QUICK}")
    found = [sorted(row["text"][a:b].lower() for a, b in row["spans"]) for row in answers()]
    assert found == [["cat", "dog"], ["café", "cat"]]


def test_a_stopped_batch_goes_on_unless_its_settings_changed(generate, monkeypatch):
    generate(f"--prompts in.jsonl --out whole.jsonl {QUICK}")
    monkeypatch.setattr(batches, "BLOCK", 2)
    answer, calls = batches._answer, []

    def failing(block):
        calls.append(block[2][0].id)
        if len(calls) in (2, 4):
            raise pc.InputError("Stopped.")
        return answer(block)

    monkeypatch.setattr(batches, "_answer", failing)
    generate(f"--prompts in.jsonl --out out.jsonl {QUICK}", 2)
    generate("--prompts in.jsonl --out out.jsonl --beams 1 --max-tokens 8", 2)
    assert not Path("out.jsonl").exists()
    generate(f"--prompts in.jsonl --out out.jsonl {QUICK}")
    assert calls == ["first", 7, "first", 7, 7, 5]
    assert [row["text"] for row in answers()] == [row["text"] for row in answers("whole.jsonl")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--keywords xyz --no-inflect --max-tokens 2", "at least 3 tokens"),
        ("--prompts in.jsonl", "go together"),
        ("--prompts hmm/language.json --out out.jsonl", "is not JSON Lines"),
        ("--prompts absent --out out.jsonl", "Cannot read absent"),
        ("--prompts in.jsonl --out in.jsonl --force", "prompts itself"),
        ("--prompts in.jsonl --out out.jsonl --weight 3", "from 0 to 1"),
        ("--regex '('", "not a regular expression"),
        ("--sample --beams 3", "--beams is for beam search"),
        ("--infill text", "no gap"),
    ],
)
def test_bad_input(generate, line, message):
    assert message in generate(line, 2)
    assert not Path("out.jsonl").exists()


def test_json_gives_the_same_constraints_as_python():
    spec = {"keywords": "a,b|c", "ban": ["d"], "inflect": False, "then": [{"regex": "x"}, {"min_words": 2}]}
    parts = [pl.keywords(["a", ["b", "c"]], False), pl.ban("d", False), pl.regex("x") + pl.word_count(2)]
    assert pl.constraint_from(spec) == pl.all_of(parts)


@pytest.mark.full
def test_ray_workers_give_the_same_answers(generate, monkeypatch):
    monkeypatch.setattr(batches, "BLOCK", 2)
    for workers in (1, 2):
        generate(f"--prompts in.jsonl --out {workers}.jsonl --workers {workers} --device cpu --sample --max-tokens 8")
    one, two = ([(row["text"], row["error"]) for row in answers(f"{count}.jsonl")] for count in (1, 2))
    assert one == two

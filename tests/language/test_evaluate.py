import json
import random
from statistics import fmean

import pytest

import pccore as pc
import pclanguage as pl
from pccore.cli import main
from pclanguage.evaluation import metrics
from pclanguage.evaluation.tasks import Item, Task

ROWS = [
    {"concepts": ["dog", "catch"], "target": "A dog catches a frisbee."},
    {"concepts": ["cat", "sit"], "target": "The cat sat on the mat."},
    {"concepts": ["catch", "dog"], "target": "The dogs caught it."},
]
ITEMS = (
    Item(("dog", "catch"), ("A dog catches a frisbee.", "The dogs caught it.")),
    Item(("cat", "sit"), ("The cat sat on the mat.",)),
)
QUICK = {"beams": 2, "max_tokens": 8, "device": "cpu"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.json").write_text(json.dumps(ROWS))


@pytest.fixture(scope="module")
def run(tiny_lm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    samples = pl.sample(tiny_lm, 200, folder / "samples", length=8)
    assert main(f"language distill {samples.path} --states 4 --epochs 2 --keep-epochs --out {folder}/hmm".split()) == 0
    return folder / "hmm"


def corpus(seed, longest):
    rng, words = random.Random(seed), ["the", "The", "dog", "dogs", "running", "runs", "."]

    def sentence(most):
        return " ".join(rng.choices(words, k=rng.randint(1, most)))

    return [sentence(longest) for _ in range(200)], [[sentence(14) for _ in range(1 + n % 4)] for n in range(200)]


def oracles(texts, references):
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from rouge_score.rouge_scorer import RougeScorer

    rouge, pairs = RougeScorer(["rougeL"], use_stemmer=True), zip(texts, references, strict=True)
    given = {place: [" ".join(metrics.tokens_of(text))] for place, text in enumerate(texts)}
    wanted = {place: [" ".join(metrics.tokens_of(text)) for text in own] for place, own in enumerate(references)}
    return [
        100 * Bleu(4).compute_score(wanted, given, verbose=0)[0][3],
        100 * fmean(fmean(rouge.score(other, text)["rougeL"].fmeasure for other in own) for text, own in pairs),
        10 * Cider().compute_score(wanted, given)[0],
    ]


@pytest.mark.parametrize("longest", [7, 20])
def test_metrics_equal_independent_libraries(longest):
    import sacrebleu

    texts, references = corpus(longest, longest)
    ours = [metric(texts, references) for metric in (metrics.bleu, metrics.rouge_l, metrics.cider)]
    assert ours == pytest.approx(oracles(texts, references), rel=1e-6) and min(ours) > 0
    streams = [[[*own, None, None, None][place] for own in references] for place in range(4)]
    assert ours[0] == pytest.approx(sacrebleu.corpus_bleu(texts, streams, "none", tokenize="none", force=True).score)


@pytest.mark.full
def test_commongen_references_score_as_with_spacy_and_the_coco_scorers(real_data):
    task = pl.read_task(real_data / "commongen/common-gen_validation.json")
    texts, references = [item.references[0] for item in task.items], [item.references[1:] for item in task.items]
    ours = [metric(texts, references) for metric in (metrics.bleu, metrics.rouge_l, metrics.cider)]
    assert len(task) == 993 and ours == pytest.approx(oracles(texts, references), rel=1e-4)
    assert ours == pytest.approx([21.706, 42.506, 14.096], abs=0.01)  # Measured on spaCy's own tokens.


def test_words_are_parted_as_spacy_parts_them():
    text = "Mr. Li's well-fed dog didn't eat 3.5 kg, (at 9 o'clock)... I cannot!"
    parted = "Mr. Li 's well - fed dog did n't eat 3.5 kg , ( at 9 o'clock ) ... I can not !"
    assert metrics.tokens_of(text) == parted.split()


@pytest.mark.parametrize(
    ("text", "ordered", "coverage", "success"),
    [
        ("Dogs caught it.", False, 100, 100),
        ("A catcher and a hotdog.", False, 0, 0),
        ("The dog's catfish.", False, 50, 0),
        ("", False, 0, 0),
        ("catch a dog, catch", True, 100, 100),
        ("catch a dog", True, 100, 0),
        ("dogs catch", True, 50, 0),
    ],
)
def test_coverage_and_success(text, ordered, coverage, success):
    scores = pl.score_texts(Task(ITEMS[:1], ordered), [text])
    assert (scores.coverage, scores.success) == (coverage, success)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS, indent=2),
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
        json.dumps([{"Concept_Set": "_N#".join(item.keywords) + "_V", "scene": item.references} for item in ITEMS]),
        json.dumps([{"concepts": item.keywords, "target": "x", "references": item.references} for item in ITEMS]),
    ],
)
def test_the_forms_of_commongen_give_one_task(tmp_path, text):
    (tmp_path / "task").write_bytes(text.encode())
    assert pl.read_task("task") == Task(ITEMS)


def test_sets_that_commongen_numbers_apart_stay_apart(tmp_path):
    rows = [row | {"concept_set_idx": number} for row, number in zip([*ROWS, ROWS[2]], [0, 1, 2, 0], strict=True)]
    (tmp_path / "task.json").write_text(json.dumps(rows))
    assert pl.read_task("task.json").items == (*ITEMS, Item(("catch", "dog"), ("The dogs caught it.",)))


def test_tasks_from_text_files(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(row["target"] for row in ROWS))
    (tmp_path / "concepts.txt").write_text("\n".join(" ".join(row["concepts"]) for row in ROWS))
    assert pl.read_task("text.txt", concepts="concepts.txt") == Task(ITEMS)
    assert len(pl.read_task("text.txt", concepts="concepts.txt", ordered=True)) == 3
    task = pl.read_task("text.txt", keywords=3)
    assert task.ordered and task.items[2].keywords == ("dogs", "caught", "it")
    scores = pl.score_texts(task, [item.references[0] for item in task.items])
    assert (scores.success, scores.bleu_4, scores.rouge_l) == (100, 100, 100)
    assert task.subset(2, seed=1) == task.subset(2, seed=1) and len(task.subset(2)) == 2 and task.subset(9) == task
    with pytest.raises(pc.InputError, match="has 9 different words"):
        pl.read_task("text.txt", keywords=9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "no concept sets"),
        (json.dumps(ROWS)[:-9], "is not JSON"),
        (json.dumps(ROWS[0]) + '\n\n{"concepts": ["a"], "target": ""}', "line 3, has no usable target"),
        (json.dumps([ROWS[0], {"concepts": [1], "target": "a"}]), "entry 2, has no usable concepts"),
    ],
)
def test_bad_tasks_are_refused(tmp_path, text, message):
    (tmp_path / "task.json").write_text(text)
    with pytest.raises(pc.InputError, match=message):
        pl.read_task("task.json")


def test_the_command_scores_an_hmm_beside_the_baselines(run, tmp_path, capsys):
    command = f"language evaluate task.json --run {run} --out report --beams 2 --max-tokens 8 --epochs 1,2 --json"
    assert main(command.split()) == 0
    rows = json.loads(capsys.readouterr().out)["systems"]
    assert {row["name"]: row["success"] for row in rows} == {
        "hmm-epoch-1": 100,
        "hmm-epoch-2": 100,
        "mask": 100,
        "none": 0,
    }
    assert (
        rows[0]["log_likelihood"] < 0 and rows == json.loads((tmp_path / "report/scores.json").read_text())["systems"]
    )
    assert (tmp_path / "report/epochs.png").read_bytes().startswith(b"\x89PNG")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["report", "task.json"]
    assert main(command.split()) == 2 and "--force" in capsys.readouterr().err
    assert main(["language", "evaluate", "task.json", "--texts", "report/mask.jsonl", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rouge_l"] == rows[2]["rouge_l"]


def test_a_supervised_model_is_prompted_and_weighted(run, tiny_folder, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(item.references[0] for item in ITEMS))
    (tmp_path / "concepts.txt").write_text("\n".join(" ".join(item.keywords) for item in ITEMS))
    pl.finetune(tiny_folder, "text.txt", "taught", concepts="concepts.txt", epochs=120, learning_rate=1e-2)
    options = QUICK | {"max_tokens": 20, "length_penalty": 1, "rerank_penalty": 1}
    # The HMM is of the untaught model, so only a small weight leaves the taught sentences as they are.
    report = pl.evaluate(run, Task(ITEMS), "report", lm="taught", weights=[0, 0.1], **options)
    assert report["supervised"] and [row["bleu_4"] for row in report["systems"]] == [100] * 4
    assert (tmp_path / "report/weights.png").exists()
    assert pl.evaluate(run, Task(ITEMS), lm="taught", baselines=[], **QUICK)["systems"][0]["weight"] == 0.3


def test_the_command_passes_on_the_settings_of_the_search(run, tmp_path):
    options = "--beams 2 --max-tokens 8 --no-rerank --renormalise --baselines mask"
    assert main(f"language evaluate task.json --run {run} --out report {options}".split()) == 0
    settings = json.loads((tmp_path / "report/scores.json").read_text())["settings"]
    assert (settings["beams"], settings["rerank"], settings["renormalise"]) == (2, False, True)


def test_a_stopped_evaluation_goes_on(run, tmp_path):
    def stop(name, done, total):
        if name == "none":
            raise KeyboardInterrupt

    def blocks(*_):
        seen.append({file: file.stat().st_ino for file in tmp_path.glob(".report.blocks/*/*")})

    task, seen = Task(ITEMS), []
    with pytest.raises(KeyboardInterrupt):
        pl.evaluate(run, task, "report", progress=stop, **QUICK)
    blocks()
    assert len(seen[0]) == 3 and not (tmp_path / "report").exists()
    assert pl.evaluate(run, task, "report", progress=blocks, **QUICK) == pl.evaluate(run, task, **QUICK)
    assert seen[-1] == seen[0]


def test_an_ordered_task_succeeds_and_a_refused_item_fails(run):
    items = (Item(("mat", "The", "dogs"), ("x",)), Item(("zyzzyvas", "quixotically"), ("x",)))
    (row,) = pl.evaluate(run, Task(items, ordered=True), baselines=[], **QUICK)["systems"]
    assert (row["success"], row["errors"]) == (50, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "either --run"),
        ("--texts task.json --beams 2", "--beams is for generating"),
        ("--texts short.txt", "has 1 texts, and the task has 2"),
        ("--run RUN --weights 0.1,x", "Write it like"),
        ("--run RUN --weights 0.1,2", "from 0 to 1"),
        ("--run RUN --epochs 7", "not kept epoch 7"),
        ("--run RUN --baselines best", "no baseline 'best'"),
        ("--run RUN --keywords 2", "are given"),
        ("--run RUN --memory 0", "positive number of GiB"),
    ],
)
def test_bad_options_are_refused(run, tmp_path, capsys, options, message):
    (tmp_path / "short.txt").write_text("A dog.\n")
    assert main(f"language evaluate task.json {options}".replace("RUN", str(run)).split()) == 2
    assert message in capsys.readouterr().err


def test_concepts_as_a_spreadsheet_saves_them(tmp_path):
    (sentences := tmp_path / "s.txt").write_text("A dog catches.\n\nA bird flies.\n")
    (concepts := tmp_path / "c.csv").write_text('"dog,catch"\n\nbird_N#fly_V\n')
    task = pl.read_task(sentences, concepts=concepts)
    assert [item.keywords for item in task.items] == [("dog", "catch"), ("bird", "fly")]
    with pytest.raises(pc.InputError, match="is a table"):
        pl.read_task(concepts)
    concepts.write_text("dog catch\nbird fly\n\n")
    with pytest.raises(pc.InputError, match="Line 2 is blank in only one"):
        pl.read_task(sentences, concepts=concepts)

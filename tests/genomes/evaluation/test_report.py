import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

import pcgenomes as pg
from pccore.cli import main

HOSTILE = "<script>document.title='ran'</script><img src=x>\"$\\frac{$ 遺伝 {{7*7}}"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(people, as_cohort, tmp_path_factory):
    """A set, a population and a sample have hostile names; a second set is the training set itself."""
    cohorts = []
    for seed, name in enumerate((f"sample {HOSTILE}", "trained", "held")):
        rows, labels = people(80, 100, seed)
        cohorts.append(as_cohort(rows, name, populations=[f"{label} {HOSTILE}" for label in labels]))
    evaluation = pg.evaluate({f"set {HOSTILE}": cohorts[0], "copies": cohorts[1]}, *cohorts[1:])
    return pg.write_report(evaluation, tmp_path_factory.mktemp("report"))


def test_the_page_is_whole_and_names_stay_text(report):
    page = Page(report[0].read_text(encoding="utf-8"))
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert all(a["src"].startswith("data:image/png;base64,iVBOR") and a["alt"] for t, a in page.tags if t == "img")
    assert sum(tag == "img" for tag, _ in page.tags) == 3 * 12 + 7 + 2
    assert {a["href"] for t, a in page.tags if t == "a"} == {"#" + a["id"] for _, a in page.tags if "id" in a}
    assert all(f"{kind} {HOSTILE}" in page.text for kind in ("set", "north", "sample"))
    assert f"{HOSTILE} passes the privacy checks" in page.text and "copies fails the privacy checks" in page.text


def test_the_page_shows_what_the_json_holds_and_no_training_name(report):
    page, text = (path.read_text(encoding="utf-8") for path in report)
    values = json.loads(text, parse_constant=pytest.fail)
    assert (values["version"], values["privacy_passed"]) == (1, False)
    shown = re.search(r"Pairwise distances, within\s+([\d.]+) ± [\d.]+\s+([\d.]+)", Page(page).text).groups()
    assert shown == (f"{values['real']['within']:.2f}", f"{values['within']:.2f}")
    assert not re.search(r"trained\d", page + text)


def test_the_command_reads_any_format_and_keeps_what_exists(people, as_cohort, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [people(60, 100, seed)[0] for seed in range(3)]
    for each, path in zip(rows, ("ag.hapt", "train.vcz", "test.vcf.gz"), strict=True):
        pg.export(as_cohort(each, path[:2]), path)
    pg.export(as_cohort(rows[0][:, :50], "short"), "short.bcf")
    line = ["genomes", "evaluate", "--train", "train.vcz", "--test", "test.vcf.gz", "--out", "out/report.html"]

    assert main([*line, "short.bcf"]) == 2
    assert "short.bcf lacks" in capsys.readouterr().err and not Path("out").exists()

    assert main([*line, "ag.hapt", "--json"]) == 0
    printed, saved = json.loads(capsys.readouterr().out), json.loads(Path("out/report.json").read_text())
    assert saved.items() <= printed.items() and printed["privacy_passed"] is True
    assert (printed["within"], printed["between"]) == pytest.approx(pg.within_between(rows[0], rows[2]))

    assert main([*line, "train.vcz"]) == 2
    assert "--force" in capsys.readouterr().err
    assert main([*line, "train.vcz", "--force"]) == 0
    assert "FAILED: copies" in capsys.readouterr().out
    assert sorted(os.listdir("out")) == ["report.html", "report.json"]


# The page forbids scripts, so one around it reads what the browser made of it.
FRAME = """<iframe src="report.html" style="width: WIDTHpx; height: 800px" onload="
  const page = this.contentDocument, root = page.documentElement;
  document.body.textContent = JSON.stringify({
    title: page.title, images: page.images.length, overflow: root.scrollWidth - root.clientWidth,
    broken: [...page.images].filter(image => !image.naturalWidth || image.clientWidth < 90).length,
    verdicts: [...page.querySelectorAll('.verdict')].map(box => getComputedStyle(box).backgroundColor),
  })"></iframe>"""


@pytest.mark.full
@pytest.mark.parametrize("width", [390, 1280])
def test_a_browser_shows_the_page(report, tmp_path, width):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not installed")
    shutil.copy(report[0], tmp_path)
    (tmp_path / "frame.html").write_text(FRAME.replace("WIDTH", str(width)))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frame.html").as_uri()]
    seen = json.loads(Page(subprocess.run(command, capture_output=True, text=True, timeout=120).stdout).text)
    assert HOSTILE in seen["title"]
    assert (seen["images"], seen["broken"], seen["overflow"]) == (45, 0, 0)
    assert len(set(seen["verdicts"])) == 2

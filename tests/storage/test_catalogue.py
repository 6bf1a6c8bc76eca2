"""Downloads go only to a server that these tests start on loopback."""

import gzip
import hashlib
import io
import json
import re
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import pccore as pc
from pccore.cli import main
from pccore.storage import catalogue

ROWS = b"0,1,1\n1,0,1\n" * 20_000
VCF = "ALL.chr15.phase3_shapeit2_mvncall_integrated_v5b.20130502.genotypes.vcf.gz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path)
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        if self.server.fault != "cut without a length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        sent = {None: body, "corrupt": body[:-1] + b"?"}.get(self.server.fault, body[: len(body) // 2])
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files, running.asked, running.fault = {}, [], None
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    """Makes the catalogue one data set, `tiny`, on the server."""

    def publish(name, body, **settings):
        server.files[f"/published/{name}"] = body
        files = {f"{server.url}/published/{name}": f"sha256:{hashlib.sha256(body).hexdigest()}"}
        entry = pc.PublicDataset("tiny", "Rows", "Nobody", "tiny", files, **settings)
        monkeypatch.setattr(catalogue, "public_datasets", lambda: {"tiny": entry})

    return publish


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_second_fetch_downloads_nothing(server, publish, tmp_path):
    publish("rows.csv", ROWS)
    seen = []
    paths = pc.fetch("Tiny", tmp_path, progress=lambda *report: seen.append(report))
    assert paths == files_in(tmp_path) == [tmp_path / "tiny/rows.csv"] and paths[0].read_bytes() == ROWS
    assert seen[0][1] < len(ROWS) and seen[-1] == ("rows.csv", len(ROWS), len(ROWS))
    assert pc.fetch("tiny", tmp_path) == pc.fetch("tiny", tmp_path, overwrite=True) == paths
    assert server.asked == ["/published/rows.csv"]


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut", "cut short"), ("cut without a length", "checksum"), ("corrupt", "checksum")]
)
def test_a_bad_download_is_not_kept(server, publish, tmp_path, fault, cause):
    publish("rows.csv", ROWS)
    server.fault = fault
    with pytest.raises(pc.InputError, match=f"rows.csv.*{cause}"):
        pc.fetch("tiny", tmp_path)
    assert files_in(tmp_path) == []
    server.fault = None
    assert pc.fetch("tiny", tmp_path)[0].read_bytes() == ROWS


def test_a_changed_file_is_replaced_only_on_request_and_by_a_good_one(server, publish, tmp_path):
    publish("rows.csv", ROWS)
    (path,) = pc.fetch("tiny", tmp_path)
    path.write_bytes(b"my edits")
    with pytest.raises(pc.InputError, match=r"not the published file.*--force"):
        pc.fetch("tiny", tmp_path)
    server.fault = "corrupt"
    with pytest.raises(pc.InputError, match="checksum"):
        pc.fetch("tiny", tmp_path, overwrite=True)
    assert path.read_bytes() == b"my edits"
    server.fault = None
    assert pc.fetch("tiny", tmp_path, overwrite=True)[0].read_bytes() == ROWS


@pytest.mark.parametrize("name", ["all.zip", "all.tar.gz"])
def test_archives_are_unpacked(publish, tmp_path, monkeypatch, name):
    packed, member = io.BytesIO(), tarfile.TarInfo("sets/rows.csv")
    if name.endswith(".zip"):
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr(member.name, ROWS)
    else:
        member.size = len(ROWS)
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            archive.addfile(member, io.BytesIO(ROWS))
    publish(name, packed.getvalue(), unpack=True)
    monkeypatch.chdir(tmp_path)
    (folder,) = pc.fetch("tiny", "data")
    assert str(folder) == "data/tiny/all" and (folder / member.name).read_bytes() == ROWS
    assert pc.fetch("tiny", "data") == [folder] and len(files_in(tmp_path)) == 2


def test_chromosomes_are_checked_against_the_publishers_index(server, tmp_path):
    def line(path, body):
        return f"{path}\tfile\t{len(body)}\tTue Mar 16 15:55:00 2021\t{hashlib.md5(body).hexdigest()}\n"

    index = "ftp\tdirectory\t4096\tTue Mar 16 15:55:00 2021\t\n" + line(f"ftp/elsewhere/{VCF}", b"another")
    index += line(f"ftp/release/20130502/{VCF}.tbi", b"index")
    server.files = {"/1000g/current.tree": index.encode(), f"/1000g/{VCF}": ROWS, f"/1000g/{VCF}.tbi": b"wrong"}
    with pytest.raises(pc.InputError, match=r"has no checksum for ALL\.chr15.*--force"):
        pc.fetch("1000g-chr15", tmp_path, mirror=server.url)
    server.files["/1000g/current.tree"] += line(f"ftp/release/20130502/{VCF}", ROWS).encode()
    with pytest.raises(pc.InputError, match=r"\.tbi arrived cut, corrupt or changed"):
        pc.fetch("1000g-chr15", tmp_path, mirror=server.url, overwrite=True)
    server.files[f"/1000g/{VCF}.tbi"], server.asked = b"index", []
    assert [path.read_bytes() for path in pc.fetch("1000g-chr15", tmp_path, mirror=server.url)] == [ROWS, b"index"]
    assert server.asked == [f"/1000g/{VCF}.tbi"]


def test_the_commands(server, publish, tmp_path, capsys):
    assert main(["datasets", "list", "--json"]) == 0
    listed = {entry["name"] for entry in json.loads(capsys.readouterr().out)["datasets"]}
    assert {"1000g-805", "1000g-panel", "1000g-chr1", "1000g-chr22", "nltcs", "mnist", "ptb", "commongen"} <= listed
    publish("rows.csv", ROWS)
    server.files["/copy/tiny/rows.csv"] = ROWS
    assert main(["datasets", "fetch", "tiny", "--out", str(tmp_path), "--mirror", f"{server.url}/copy/", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["files"] == [str(tmp_path / "tiny/rows.csv")]
    assert server.asked == ["/copy/tiny/rows.csv"]


def test_refusals(server, tmp_path, capsys):
    def refusal(*names, mirror=server.url, out=tmp_path):
        assert main(["datasets", "fetch", *names, "--out", str(out), "--mirror", mirror]) == 2
        return capsys.readouterr().err

    assert "Did you mean nltcs?" in refusal("mnist", "ntlcs") and not server.asked
    assert "not a web address" in refusal("nltcs", mirror="copies/data")
    assert "nltcs.train.data: the server answered 404" in refusal("nltcs")
    assert "secret" not in refusal("nltcs", mirror=server.url.replace("//", "//me:secret@"))
    assert "cannot be reached" in refusal("nltcs", mirror=server.url.replace("http", "https"))
    assert files_in(tmp_path) == []
    (tmp_path / "file").touch()
    assert "Cannot write" in refusal("nltcs", out=tmp_path / "file")


def test_every_file_has_a_checksum_and_a_place_of_its_own():
    places = []
    for entry in pc.public_datasets().values():
        for address, checksum in entry.files.items():
            assert re.fullmatch("md5:[0-9a-f]{32}|sha256:[0-9a-f]{64}", checksum) or (entry.manifest and not checksum)
            places.append((entry.folder, address.rpartition("/")[2]))
    assert len(set(places)) == len(places)


def test_the_checksums_are_those_of_the_real_files(server, real_data, tmp_path):
    server.files = {f"/805/{path.name}": path.read_bytes() for path in (real_data / "genomes/805").iterdir()}
    sets = {path.name.split(".")[0] for path in (real_data / "twenty").iterdir()}
    for path in (real_data / "twenty").iterdir():
        server.files[f"/{path.name.split('.')[0]}/{path.stem}"] = gzip.decompress(path.read_bytes())
    panel = (real_data / "genomes/1000G_phase3_2504.panel").read_bytes()
    # The published header ends in two tabs.
    server.files["/1000g/integrated_call_samples_v3.20130502.ALL.panel"] = panel.replace(b"\n", b"\t\t\n", 1)
    fetched = {
        name: pc.fetch(name, tmp_path, mirror=server.url)
        for name in ("1000g-805", "1000g-805-artificial", "1000g-panel", *sets)
    }
    assert len(pc.dataset(fetched["nltcs"][0])) == 16_181

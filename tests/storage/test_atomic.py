import errno

import pytest

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path, require_free


def test_a_file_appears_only_when_whole(tmp_path):
    target = tmp_path / "new" / "a.csv"
    with atomic_path(target) as temporary:
        temporary.write_text("whole")
        assert temporary.suffix == ".csv" and not target.exists()
    assert [file.read_text() for file in target.parent.iterdir()] == ["whole"]


def test_a_full_disk_keeps_the_old_file(tmp_path):
    target = tmp_path / "a"
    target.write_text("old")
    with pytest.raises(InputError, match=r"Cannot write .*a: No space left"), atomic_path(target, True) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_interrupt_removes_the_partial_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "a") as temporary:
        (temporary / "inner").mkdir(parents=True)
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_unasked(tmp_path):
    target = tmp_path / "a"
    with pytest.raises(InputError, match="--force"), atomic_path(target) as temporary:
        temporary.write_text("mine")
        target.write_text("theirs")
    assert target.read_text() == "theirs"


def test_a_users_folder_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="not a stored data set"):
        require_free(tmp_path, overwrite=True)


@pytest.mark.parametrize("url", ["s3://bucket/file", "gs://bucket/file"])
def test_a_url_is_not_taken_for_a_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="Give a local path"), atomic_path(url):
        pass
    assert not list(tmp_path.iterdir())

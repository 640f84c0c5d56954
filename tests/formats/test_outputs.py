"""An output replaces only an earlier one of its kind, and never an input."""

import os
import signal
import subprocess
import sys

import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import atomic_write, move_folder, work_folder, write_lines
from fairseq_emmt.formats.outputs import open_output, write_output


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_rerun_replaces_its_output_and_keeps_its_permissions_and_links(tmp_path):
    (tmp_path / "link").symlink_to("page")
    write_output("link", "one", "report")
    os.chmod("page", 0o600)
    for name in ("page", "link"):
        write_output(name, f"by {name}", "report")
        assert (tmp_path / "page").read_text() == f"by {name}"
    assert (tmp_path / "link").is_symlink() and os.stat("page").st_mode & 0o777 == 0o600


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_users_file_and_an_input_are_kept_under_any_name(tmp_path, link):
    (tmp_path / "mine").write_text("captions")
    write_output("saved", "translations", "translation")
    link("mine", "mine2"), link("saved", "saved2")
    for name in ("mine", "mine2", "saved"):
        with pytest.raises(InputError, match="is no report that emmt wrote"):
            write_output(name, "page", "report", overwrite=True)
    for name, source in (("saved", "saved"), ("saved", "saved2"), ("saved2", "saved")):
        with pytest.raises(InputError, match="which this command reads"):
            write_output(name, "other", "translation", [None, "absent", source], overwrite=True)
    assert (tmp_path / "mine").read_text() == "captions" and (tmp_path / "saved").read_text() == "translations"


def test_an_edited_output_is_the_users_and_each_remedy_works(tmp_path):
    table = tmp_path / "table"
    table.touch()  # as mktemp leaves it
    write_output(table, "blank", "table")
    table.write_text("filled in")
    with pytest.raises(InputError, match=r"has changed .* give --overwrite"):
        write_output(table, "blank", "table", overwrite=False)
    with pytest.raises(InputError, match=r"has changed .* delete it"):
        write_output(table, "blank", "table")
    assert table.read_text() == "filled in"
    write_output(table, "again", "table", overwrite=True)
    table.unlink()
    write_output(table, "anew", "report")
    assert table.read_text() == "anew"


def test_a_folder_or_a_missing_one_is_named():
    with pytest.raises(InputError, match="is a folder"):
        write_output(".", "", "report")
    with pytest.raises(InputError, match="there is no folder"):
        write_output("absent/page", "", "report")


def python(code, **streams):
    imports = "import os; from fairseq_emmt.formats.outputs import write_output"
    return subprocess.run([sys.executable, "-c", f"{imports}\n{code}"], **streams)


def test_standard_output_is_written_to_whether_a_pipe_or_a_file(tmp_path):
    os.symlink("/dev/fd/1", "stdout")  # what /dev/stdout is, where a fault can do no harm
    code = "print('a'); write_output('stdout', 'b\\n', 'report'); print('c')"
    assert python(code, capture_output=True).stdout == b"a\nb\nc\n"
    (tmp_path / "log").write_text("earlier\n")
    with open("log", "a") as log:
        python(code, stdout=log)
    assert (tmp_path / "log").read_text() == "earlier\na\nb\nc\n"


def test_a_rerun_works_after_a_failure_or_a_kill_between_receipt_and_output(tmp_path):
    write_output("page", "one", "report")
    with pytest.raises(KeyError), open_output("page", "report") as file:
        file.write(b"half")
        raise KeyError
    die = "import sys; sys.addaudithook(lambda e, a: e == 'os.rename' and str(a[1]).endswith('/page') and os.kill(os.getpid(), 9))"  # noqa: E501
    for text in ("two", "three"):
        assert python(f"{die}\nwrite_output('page', '{text}', 'report')").returncode == -signal.SIGKILL
    assert (tmp_path / "page").read_text() == "one"
    write_output("page", "4", "report")
    assert (tmp_path / "page").read_text() == "4" and sorted(os.listdir()) == [".page.emmt", "page"]


def test_scratch_names_never_take_a_users_files(tmp_path):
    mine = [tmp_path / name for name in ("a.tmp", "new.old/notes", ".x.partial/notes/a", "model")]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    write_lines(tmp_path / "a", ["ours"])
    os.mkdir("new"), os.mkdir("target", 0o700), os.symlink("model", "last")
    move_folder(tmp_path / "new", tmp_path / "target")
    with atomic_write(tmp_path / "last") as file:
        file.write(b"ours")
    with pytest.raises(InputError, match="did not write it"), work_folder(tmp_path / ".x.partial", None):
        pass
    assert [path.read_text() for path in mine] == ["mine"] * 4 and os.stat("target").st_mode & 0o777 == 0o700


def test_a_move_that_fails_puts_the_old_folder_back(tmp_path, monkeypatch):
    os.mkdir("new"), os.makedirs("target/kept")
    rename = type(tmp_path).rename
    monkeypatch.setattr(type(tmp_path), "rename", lambda a, b: rename(a, "absent/b" if a.name == "new" else b))
    with pytest.raises(OSError):
        move_folder(tmp_path / "new", tmp_path / "target")
    assert os.listdir("target") == ["kept"]

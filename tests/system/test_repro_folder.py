"""`--repro` never replaces a file."""

import shutil

import pytest

from dtprobe.system.repro_folder import ReproFolder


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "repro"


def write_script(folder, data=None):
    """Write `sum.py` as a new run would."""
    source = folder.with_name("call.pt")
    if data:
        source.write_bytes(data)
    return ReproFolder(str(folder)).write("sum", "print(1)\n", data=str(source) if data else None)


def test_a_second_program_keeps_the_first_ones_data(folder):
    assert write_script(folder, b"first") != write_script(folder, b"other")
    assert [(folder / name).read_bytes() for name in ("sum.pt", "sum-2.pt")] == [b"first", b"other"]


def test_a_second_run_keeps_the_first_ones_script(folder):
    for seed in ("seed = 1", "seed = 2"):
        ReproFolder(str(folder)).write("sum", seed)
    assert (folder / "sum.py").read_text().endswith("seed = 1")
    assert (folder / "sum-2.py").read_text().endswith("seed = 2")


@pytest.mark.parametrize("data", [None, b"tensors"])
def test_the_same_call_is_not_saved_twice(folder, data):
    assert write_script(folder, data) == write_script(folder, data)


def test_no_script_is_left_without_its_data(folder, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "move", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_script(folder, b"tensors")
    assert not list(folder.iterdir())


@pytest.mark.parametrize("data", [None, b"tensors"])
@pytest.mark.parametrize("name", ["sum.py", "sum.pt"])
def test_a_file_that_the_user_changed_or_added_is_kept(folder, name, data):
    write_script(folder, data)
    with (folder / name).open("ab") as file:
        file.write(b"# my notes")
    assert write_script(folder, b"new tensors") == str(folder / "sum-2.py")
    assert (folder / name).read_bytes().endswith(b"# my notes")


def test_two_scripts_of_one_run_do_not_share_a_name(folder):
    scripts = ReproFolder(str(folder))
    assert scripts.write("sum", "a") != scripts.write("sum", "b")

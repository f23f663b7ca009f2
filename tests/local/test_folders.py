"""Folders are packed so that tar reads them, and unpacked so that nothing lands outside."""

import io
import os
import random
import subprocess
import tarfile

import pytest

from dagwright.runner.folders import Unpacker, pack
from dagwright.runner.protocol import TaskError

NAMES = ["a", "-x", "two words", "line\nbreak", "é漢", os.fsdecode(b"\xff\xfe"), "n" * 99, "n" * 100, "n" * 255, "..."]


def generated(folder, chance, depth=0):
    folder.mkdir()
    for name in chance.sample(NAMES, 6):
        path, kind = folder / name, chance.choice(["file", "file", "link", "folder"])
        if kind == "link":
            path.symlink_to(chance.choice(["a", "../nowhere", "/etc", "t" * 300]))
            continue
        if kind == "folder" and depth < 3:
            generated(path, chance, depth + 1)
        else:
            path.write_bytes(chance.randbytes(chance.choice([0, 1, 511, 512, 513, 70_000])))
        path.chmod(chance.choice([0o500, 0o755, 0o777] if path.is_dir() else [0o400, 0o644, 0o755, 0o666]))
        os.utime(path, (0, chance.randrange(2**30)))
    return folder


def listed(folder):
    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.stat().st_mtime, listed(path) if path.is_dir() else path.read_bytes()

    return {path.name: described(path) for path in folder.iterdir()}


def unpack(archive, folder, step=1 << 20):
    with Unpacker(str(folder)) as unpacker:
        for start in range(0, len(archive), step):
            unpacker.write(archive[start : start + step])


@pytest.mark.parametrize("step", [7, 512, 1000, 1 << 20])
def test_a_folder_comes_back_the_same_from_us_and_from_tar(tmp_path, step):
    source, archive = generated(tmp_path / "source", random.Random(step)), io.BytesIO()
    pack(str(source), archive)
    unpack(archive.getvalue(), tmp_path / "ours", step)
    (tmp_path / "tars").mkdir()
    subprocess.run(["tar", "xpf", "-", "-C", tmp_path / "tars"], input=archive.getvalue(), check=True)
    assert listed(tmp_path / "ours") == listed(source) == listed(tmp_path / "tars")


def test_what_cannot_be_packed_is_named_and_can_be_left_out(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TaskError, match=r"'pipe' in .* is a socket, a pipe or a device"):
        pack(str(tmp_path), io.BytesIO())
    pack(str(tmp_path), io.BytesIO(), leave_out=lambda name: name == "pipe")


def test_an_archive_that_is_cut_short_is_not_taken_for_whole(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/file").write_bytes(bytes(600))
    pack(str(tmp_path / "source"), archive := io.BytesIO())
    for size in (0, 100, 512, 1112, 1536):
        with pytest.raises(TaskError, match="cut short"):
            unpack(archive.getvalue()[:size], tmp_path / str(size))


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/x", tarfile.REGTYPE, "")],
        [("OUTSIDE/x", tarfile.REGTYPE, "")],
        [("a", tarfile.DIRTYPE, ""), ("a/../../outside/x", tarfile.REGTYPE, "")],
        [("..", tarfile.DIRTYPE, "")],
        [("a", tarfile.SYMTYPE, "OUTSIDE"), ("a/x", tarfile.REGTYPE, "")],
        [("a", tarfile.SYMTYPE, "OUTSIDE"), ("a", tarfile.DIRTYPE, ""), ("a/x", tarfile.REGTYPE, "")],
        [("a", tarfile.SYMTYPE, "OUTSIDE/x"), ("a", tarfile.REGTYPE, "")],
        [("a", tarfile.LNKTYPE, "OUTSIDE/x")],
        [("a", tarfile.FIFOTYPE, "")],
    ],
)
def test_nothing_is_written_outside(tmp_path, members):
    (outside := tmp_path / "outside").mkdir()
    archive = b""
    for name, kind, target in members:
        member = tarfile.TarInfo(name.replace("OUTSIDE", str(outside)))
        member.type, member.linkname = kind, target.replace("OUTSIDE", str(outside))
        archive += member.tobuf(tarfile.GNU_FORMAT)
    with pytest.raises((TaskError, FileExistsError)):
        unpack(archive + bytes(1024), tmp_path / "target")
    assert not list(outside.iterdir())

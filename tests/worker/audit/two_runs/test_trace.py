import struct
import zlib

import pytest

from dtprobe.worker.audit.two_runs.trace import COMPLETE, TraceError, TraceWriter, read_trace
from tests.support import ROOT

SAVED = ROOT / "tests/saved/small-model-1.trace"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "trace").write_bytes(data)
        return read_trace(str(tmp_path / "trace"))

    return read


def test_what_is_written_is_read_back(tmp_path):
    saved = read_trace(str(SAVED))
    assert (saved.ending, saved.entries[-1].step) == (COMPLETE, 2)
    TraceWriter(str(tmp_path / "copy"), saved.torch).write(saved.entries, COMPLETE)
    assert read_trace(str(tmp_path / "copy")) == saved


def test_only_its_owner_can_read_it(tmp_path):
    TraceWriter(str(tmp_path / "trace"), "2.13.0").write([], COMPLETE)
    assert (tmp_path / "trace").stat().st_mode & 0o077 == 0


def test_any_changed_byte_is_an_error(read):
    data = SAVED.read_bytes()
    for at in (*range(40), *range(40, len(data), 997), len(data) - 1):
        with pytest.raises(TraceError):
            read(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])


def test_a_cut_leaves_the_calls_before_it_and_no_ending(read):
    data, whole = SAVED.read_bytes(), read_trace(str(SAVED))
    for length in (len(data) // 2, len(data) - 1):
        cut = read(data[:length])
        assert cut.ending is None
        assert cut.entries == whole.entries[: len(cut.entries)] != []
    with pytest.raises(TraceError, match="cut off"):
        read(data[:30])


def test_a_later_format_is_named(read):
    with pytest.raises(TraceError, match="format 2, which needs a later dtprobe"):
        read(b"dtprobe trace 2\n")


@pytest.mark.parametrize(
    "entries",
    [
        "7",
        "[[1]]",
        "[[[]]]",
        '[[1,"forward","","mm","",0,0,0.0,false,false,0,[5],[]]]',
        '[[1,"forward","","mm","",0,0,0.0,false,false,0,[],[["f32",[256],[],0,256,[]]]]]',
        '[[1,"forward","","mm","",0,0,0.0,false,false,0,[],[["f32",[2,2],[0,5],0,0,[]]]]]',
    ],
)
def test_a_block_with_a_good_crc_and_bad_contents_is_damaged(read, entries):
    packed = zlib.compress(f'{{"torch":"2","ending":null,"entries":{entries}}}'.encode())
    body = packed + struct.pack("<I", zlib.crc32(packed))
    length = struct.pack("<I", len(body))
    with pytest.raises(TraceError, match="is damaged"):
        read(b"dtprobe trace 1\n" + length + struct.pack("<I", zlib.crc32(length)) + body)

import json
import zlib
from unittest import mock

import pytest

from dtprobe.worker.audit.two_runs import trace
from dtprobe.worker.audit.two_runs.trace import (
    COMPLETE,
    Entry,
    Header,
    Lock,
    Outline,
    TokenLock,
    TraceError,
    TraceWriter,
    Value,
    read_trace,
)
from tests.support import ROOT

SAVED = ROOT / "tests/saved/small-model-1.trace"
KEY = bytes(range(32))
HEADER = Header("2.13.0", 3, [Lock(64, b"a", b"b", KEY, b"c")], True, [TokenLock(9, KEY, b"d")])
VALUE = Value("f32", (2, 4), [1, 0], 7, bytes(range(8)), bytes(range(8, 16)), [2, 1])
ENTRIES = [
    Entry(1, "forward", "head", "<input>", "train.py", 3, reads=[], values=[VALUE]),
    Entry(1, "forward", "head", "mm", "train.py", 4, roundoff=0.5, reads=[0], values=[VALUE]),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace"


@pytest.fixture
def read(path):
    def read(data):
        path.write_bytes(data)
        return read_trace(str(path))

    return read


def write(writer, entries, ending=None):
    sums = b""
    for entry in entries:
        outlines = [
            Outline(e.format, tuple(e.shape), tuple(e.order), bool(e.sketch), tuple(e.rows_shape))
            for e in entry.values
        ]
        writer.add(entry, entry.reads, outlines)
        sums += b"".join(trace.DIGEST.pack(e.digest) + e.sketch + e.rows for e in entry.values)
    writer.write(sums, ending)


def written(path):
    writer = TraceWriter(str(path), HEADER, KEY)
    write(writer, ENTRIES[:1])
    write(writer, ENTRIES[1:], COMPLETE)
    return path.read_bytes()


@pytest.mark.parametrize("most_kinds", [1, 100])
def test_a_call_that_comes_again_keeps_its_own_step_reads_and_sums(path, most_kinds):
    steps = [
        [
            ENTRIES[0]._replace(step=step, values=[VALUE._replace(digest=step)]),
            ENTRIES[1]._replace(step=step, reads=[step - 1]),
        ]
        for step in (1, 2, 3)
    ]
    writer = TraceWriter(str(path), HEADER, KEY)
    with mock.patch.object(trace, "_MOST_KINDS", most_kinds):
        for entries in steps:
            write(writer, entries)
    assert read_trace(str(path)).opened(KEY).entries == [e for each in steps for e in each]


def test_what_is_written_is_read_back_with_its_key_alone(path, read):
    locked = read(written(path))
    assert (locked.header, locked.opened(KEY)) == (HEADER, (ENTRIES, COMPLETE))
    with pytest.raises(TraceError):
        locked.opened(KEY[::-1])


def test_only_its_owner_can_read_it(path):
    written(path)
    assert path.stat().st_mode & 0o077 == 0


def test_any_changed_byte_is_an_error(read):
    data = SAVED.read_bytes()
    for at in (*range(40), *range(40, len(data), 997), len(data) - 1):
        with pytest.raises(TraceError):
            read(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])


def test_a_cut_leaves_the_calls_before_it_and_no_ending(path, read):
    data = written(path)
    assert read(data[:-1]).opened(KEY) == (ENTRIES[:1], None)
    with pytest.raises(TraceError, match="cut off"):
        read(data[:30])


def test_a_later_format_is_named(read):
    with pytest.raises(TraceError, match="format 2, which needs a later dtprobe"):
        read(b"dtprobe trace 2\n")


@pytest.mark.parametrize(
    "change",
    [
        {"reads": [5]},
        {"reads": [-1]},
        {"step": "one"},
        {"line": "one"},
        {"values": []},
        {"values": [VALUE._replace(shape=[256])]},
        {"values": [VALUE._replace(order=[0, 5])]},
        {"values": [VALUE._replace(rows=b"")]},
    ],
)
def test_a_call_with_a_good_crc_and_bad_fields_is_damaged(path, change):
    write(TraceWriter(str(path), HEADER, KEY), [ENTRIES[0]._replace(**change)])
    with pytest.raises(TraceError, match="is damaged"):
        read_trace(str(path)).opened(KEY)


@pytest.mark.parametrize(
    ("kinds", "numbers"), [(7, []), ([[1]], []), ([[[], 0]], []), ([], 7), ([], [0, 1])]
)
def test_a_block_that_lists_no_calls_is_damaged(path, kinds, numbers):
    packed = zlib.compress(json.dumps([None, kinds, numbers]).encode())
    with mock.patch.object(zlib, "compress", return_value=packed):
        write(TraceWriter(str(path), HEADER, KEY), [])
    with pytest.raises(TraceError, match="is damaged"):
        read_trace(str(path)).opened(KEY)


@pytest.mark.parametrize("locks", [[], [[64]], [Lock(64, b"", b"", b"short", b"")], 7])
def test_a_header_with_bad_locks_is_damaged(path, locks):
    write(TraceWriter(str(path), HEADER._replace(locks=locks), KEY), ENTRIES)
    with pytest.raises(TraceError, match="is damaged"):
        read_trace(str(path))

import pytest

from dtprobe.probe import masks

UUIDS = ["GPU-aa11", "GPU-ab22", "GPU-cc33"]


@pytest.mark.parametrize(
    ("mask", "visible"),
    [
        (None, [0, 1, 2]), ("", []), ("2,0", [2, 0]), (" 1 , 2", [1, 2]), ("-1", []),
        ("0,2,-1,1", [0, 2]), ("1,3,0", [1]), ("1,,0", [1]), ("0,1,0", []), ("1gpu2,0", [1, 0]),
        ("GPU-c,GPU-aa", [2, 0]), ("GPU-c,GPU-a,GPU-ab", [2]), ("0,GPU-c", [0]),
        ("GPU-c,0", [2]), ("NoDevFiles", []),
    ],
)  # fmt: skip
def test_cuda(mask, visible):
    assert masks.cuda(mask, [[uuid] for uuid in UUIDS]) == visible


@pytest.mark.parametrize(
    ("mask", "visible"),
    [
        (None, [0, 1, 2]), ("", []), (" 2 ,0", [2, 0]), ("0x2,01", [2, 1]), ("1,1,0", [1]),
        ("1,3,0", [1]), ("1x,0", []), ("gpu-C,0", [2, 0]), ("2,GPU-a,1", [2]), ("GPU-", []),
    ],
)  # fmt: skip
def test_rocr(mask, visible):
    assert masks.rocr(mask, UUIDS) == visible


@pytest.mark.parametrize(
    ("mask", "visible"),
    [
        (None, [0, 1, 2]), ("", []), ("2,0", [2, 0]), ("1,1,0", [1, 0]), ("2,01", [2]),
        ("2, 1", [2]), ("1,3,0", [1]), ("GPU-a,2", [0, 2]), ("gpu-cc33", []),
    ],
)  # fmt: skip
def test_hip(mask, visible):
    assert masks.hip(mask, UUIDS) == visible

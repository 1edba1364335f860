"""Each kind of long sum that the judge lets drift, beside the same sum by steps in f32."""

import pytest

torch = pytest.importorskip("torch")

from dtprobe.worker.judge import tolerance  # noqa: E402
from dtprobe.worker.judge.reference import map_tensors, outputs_of, widen  # noqa: E402
from dtprobe.worker.judge.verdicts import Verdict  # noqa: E402
from tests.worker.judge.test_real_programs import verdict_on  # noqa: E402

aten = torch.ops.aten
RUNS, LENGTH, WIDTH = 16, 4096, 64
TERMS = RUNS * LENGTH


@pytest.fixture(autouse=True)
def _on_one_thread():
    """Threads would each add a part of the terms."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def in_order(terms, axis=0):
    return torch.from_numpy(terms.numpy().cumsum(axis, dtype="float32").take(-1, axis))


def cancelling_rows():
    rows = torch.randn(RUNS, WIDTH)
    return rows - rows.mean(0)


def long_runs():
    return cancelling_rows().repeat_interleave(LENGTH, 0)


# Each of these returns a call, and its first result as numpy's running sums give it.


def sum_of_slices():
    terms = long_runs()[:, :8]
    pairs = torch.stack([terms] * 4, -1)[..., :2]
    return (aten.sum.dim_IntList, pairs, [0, 2]), in_order(2 * terms)


def sum_in_a_tree():
    """SumKernel.cpp adds 16 terms at a time, and then 16 of those sums, and so on."""
    totals = terms = long_runs()
    while len(totals) > 1:
        totals = in_order(totals.view(-1, 16, WIDTH), 1)
    return (aten.sum.dim_IntList, terms, [0]), totals[0]


def matmul():
    terms = long_runs()[:, :8].contiguous()
    return (aten.mm, torch.ones(8, TERMS), terms), in_order(terms).expand(8, 8)


def bag(mean=False):
    table, tokens = cancelling_rows(), torch.arange(TERMS) // LENGTH
    call = aten._embedding_bag, table, tokens, torch.tensor([0]), False, int(mean)
    return call, in_order(table[tokens])[None] / (TERMS if mean else 1)


def mean_of_bag():
    return bag(mean=True)


def bag_backward():
    tokens, offsets = torch.zeros(TERMS, dtype=torch.int64), torch.arange(RUNS) * LENGTH
    _, *saved = aten._embedding_bag(torch.ones(1, WIDTH), tokens, offsets, False, 1)
    gradient, options = cancelling_rows(), (1, False, 1, False, None)
    call = aten._embedding_bag_backward, gradient, tokens, offsets, *saved, *options
    return call, in_order(gradient.repeat_interleave(LENGTH, 0) / LENGTH)[None]


def as_image(pixels):
    """Lay out rows of channels as one channels-last image."""
    return pixels.view(1, 64, -1, WIDTH).permute(0, 3, 1, 2)


def group_norm():
    x = torch.rand(LENGTH, WIDTH) + 1
    mean, square = (in_order(each) / LENGTH for each in (x, x * x))
    call = aten.native_group_norm, as_image(x), None, None, 1, WIDTH, LENGTH, WIDTH, 0.0
    return call, as_image((x - mean) / (square - mean * mean).sqrt())


def group_norm_backward():
    x, gradient = torch.rand(LENGTH, WIDTH) + 1, torch.randn(WIDTH).repeat(LENGTH, 1)
    mean, scale = x.mean(0, keepdim=True), 1 / x.std(0, unbiased=False, keepdim=True)
    total, product = (in_order(each) / LENGTH for each in (gradient, gradient * x))
    result = scale * (gradient - total - (x - mean) * scale**2 * (product - total * mean))
    options = torch.ones(WIDTH), 1, WIDTH, LENGTH, WIDTH, [True] * 3
    call = aten.native_group_norm_backward, as_image(gradient), as_image(x), mean, scale, *options
    return call, as_image(result)


SUMS = [sum_of_slices, sum_in_a_tree, matmul, bag, mean_of_bag, bag_backward]
SUMS += [group_norm, group_norm_backward]


@pytest.mark.parametrize("make", SUMS)
def test_a_running_sum_is_sound_only_with_its_drift(make, monkeypatch):
    call, by_steps = make()
    assert verdict_on(*call) is Verdict.SOUND
    assert verdict_on(*call, change=lambda result: result.copy_(by_steps)) is Verdict.SOUND
    monkeypatch.setattr(tolerance, "_MOST_DRIFT", 0)
    assert verdict_on(*call, change=lambda result: result.copy_(by_steps)) is Verdict.WRONG


@pytest.mark.parametrize("make", SUMS)
def test_the_running_sum_explains_the_error_that_torch_makes(make):
    (operation, *args), by_steps = make()
    actual, exact = (outputs_of(operation(*each))[0] for each in (args, map_tensors(widen, args)))
    if make is matmul and not actual.equal(by_steps):
        pytest.skip("this BLAS adds in another order")
    assert (actual - by_steps).abs().max() < (actual - exact).abs().max() / 10


def test_a_sum_in_a_tree_may_not_drift_as_far_as_one_in_order():
    terms = torch.full((1 << 18, 2), 0.1)
    call = aten.sum.dim_IntList, terms, [0]
    assert verdict_on(*call, change=lambda result: result.copy_(in_order(terms))) is Verdict.WRONG


@pytest.mark.parametrize("backward", [False, True])
def test_many_short_bags_have_no_long_sum_to_excuse_them(backward):
    tokens, offsets = torch.arange(TERMS) % 4096, torch.arange(0, TERMS, 16)
    call = aten._embedding_bag, torch.randn(4096, 64), tokens, offsets, False, 1
    if backward:
        gradient, *saved = call[0](*call[1:])
        options = 4096, False, 1, False, None
        call = aten._embedding_bag_backward, gradient, tokens, offsets, *saved, *options
    assert verdict_on(*call, change=lambda result: result.mul_(1.001)) is Verdict.WRONG

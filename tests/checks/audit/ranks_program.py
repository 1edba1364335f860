"""Small distributed programs, over gloo on the loopback address.

Usage: python -m tests.checks.audit.ranks_program FOLDER

It imports torch once, forks three ranks for each program, and saves each audit in FOLDER.
"""

import math
import os
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
import torch.multiprocessing
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import parallel

import dtprobe
from dtprobe.worker.audit import auditor, checksums

RANKS = 3
PROGRAMS = {}
ON_NODES = (
    "fsdp_with_an_empty_batch",
    "ddp_with_an_empty_batch",
    "faulty_link_in_ddp",
    "faulty_link_in_a_long_run",
    "sum_overflows",
)


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 33), nn.GELU(), nn.Linear(33, 1))


def sharded(model):
    mesh = init_device_mesh("cpu", (RANKS,))
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    fully_shard(model[0], mesh=mesh, mp_policy=policy)
    return fully_shard(model, mesh=mesh, mp_policy=policy)


def train(model, *, empty_at=None, steps=4):
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    torch.manual_seed(dist.get_rank())
    for step in range(1, steps + 1):
        mask = torch.ones(8, 1) * ((dist.get_rank(), step) != empty_at)
        loss = (model(torch.randn(8, 16)).float().square() * mask).sum() / mask.sum()  # the mean
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def flip_a_bit(*, rank, call):
    """Plant a faulty link below the audit: one rank's result of one all-reduce has a wrong bit."""
    library, calls = torch.library.Library("c10d", "IMPL"), []
    gloo = dist.group.WORLD._get_backend(torch.device("cpu"))

    def all_reduce(tensors, *_):
        calls.append(None)
        work = gloo.allreduce(tensors)
        work.wait()
        if (dist.get_rank(), len(calls)) == (rank, call):
            tensors[0].view(-1).view(torch.int32)[-1] ^= 1
        return tensors, work.boxed()

    library.impl("allreduce_", all_reduce, "CPU")
    return library


@program
def ddp_with_an_empty_batch():
    train(nn.parallel.DistributedDataParallel(mlp()), empty_at=(1, 3))


@program
def fsdp_with_an_empty_batch():
    train(sharded(mlp()), empty_at=(2, 2))


@program
def fsdp_queued_as_on_a_gpu():
    with (
        mock.patch.object(auditor, "is_on_cpu", return_value=False),
        mock.patch.object(auditor.Sampler, "is_due", return_value=False),
    ):
        train(sharded(mlp()), empty_at=(2, 2))


@program
def fsdp_with_a_bad_checkpoint():
    model, weights = mlp(), np.ones((33, 16), np.float32)
    weights[12, 0] = math.nan  # in rank 1's shard
    model[0].weight.data.copy_(torch.from_numpy(weights))
    train(sharded(model))


@program
def fsdp_loses_updates():
    torch.manual_seed(0)
    model = fully_shard(nn.Linear(64, 96, bias=False).bfloat16())
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5)
    inputs = torch.rand(8, 64).bfloat16()
    for _ in range(20):
        model(inputs).float().mean().backward()
        optimiser.step()
        optimiser.zero_grad()


@program
def broadcast_of_bad_data():
    values = torch.tensor([1.0, math.nan]) if dist.get_rank() == 2 else torch.empty(2)
    dist.broadcast(values, 2)
    if dist.get_rank() != 2:
        (values * 2).tolist()


@program
def pipeline():
    rank, values = dist.get_rank(), torch.full((4,), 300.0).half()
    if rank:
        dist.recv(values, rank - 1)
    values = values * values if rank == 0 else values + 1
    if rank < RANKS - 1:
        dist.send(values, rank + 1)


@program
def intended():
    values = torch.zeros(2) / dist.get_rank()  # dtprobe: intended
    dist.all_reduce(values)
    (values + 1).tolist()


@program
def sum_overflows():
    total = torch.tensor(200.0).half().square()
    dist.all_reduce(total)
    total.item()


@program
def sum_overflows_and_is_printed():
    total = torch.full((2,), 200.0).half().square()
    dist.all_reduce(total)
    repr(total)


@program
def tensor_parallel_overflow():
    model = nn.Sequential(nn.Linear(4, 6, bias=False), nn.Linear(6, 4, bias=False)).half()
    nn.init.ones_(model[0].weight[2:4])
    nn.init.zeros_(model[0].weight[:2]), nn.init.zeros_(model[0].weight[4:])
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, init_device_mesh("cpu", (RANKS,)), plan)
    (model(torch.full((2, 4), 30000.0).half()) + 1).tolist()


@program
def sound():
    """After each collective, the ranks change its result in ways of their own."""
    rank = dist.get_rank()
    train(nn.parallel.DistributedDataParallel(mlp(), gradient_as_bucket_view=True))
    train(sharded(mlp()))
    values = torch.randn(1000)
    dist.all_reduce(values)
    values.numpy()[rank] = 0
    halves = torch.randn(2, 1 << 16)
    works = [dist.all_reduce(each, async_op=True) for each in halves]
    for work, half in zip(works, halves, strict=True):
        work.wait()
        half.add_(rank)
    parts = [torch.empty(5, dtype=torch.bfloat16) for _ in range(RANKS)]
    dist.all_gather(parts, torch.randn(5).bfloat16())
    dist.all_gather_object([None] * RANKS, "x" * rank)
    functional.all_reduce(torch.randn(7), "sum", dist.group.WORLD).mul_(rank)
    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(values, group=pair)
    dist.scatter(values, [values + each for each in range(RANKS)] if rank == 0 else None)
    dist.barrier()


@program
def sound_with_callbacks():
    """The last rank to arrive runs its callback itself, and the others on a thread of gloo's."""
    values = torch.randn(100)
    time.sleep(0.2 * dist.get_rank())
    future = dist.all_reduce(values, async_op=True).get_future()
    if dist.get_rank() == RANKS - 1:
        future.wait()
    future.then(lambda done: done.value()[0].div_(RANKS)).wait()
    values.sum()


def gathered_means():
    """Rank 0 has no samples."""
    own, parts = torch.ones(dist.get_rank()).mean(), [torch.empty(()) for _ in range(RANKS)]
    dist.all_gather(parts, own)
    return torch.stack(parts)


@program
def sound_with_a_gathered_nan():
    gathered_means().nanmean().item()


@program
def gathered_nan_is_used():
    gathered_means().mean().item()


@program
def sound_as_with_nccl():
    """A synchronous call returns no `Work`, and its checksum reaches the host some time later."""
    library = torch.library.Library("c10d", "IMPL")
    gloo = dist.group.WORLD._get_backend(torch.device("cpu"))

    def all_reduce(tensors, *_):
        gloo.allreduce(tensors).wait()
        return tensors, dist.Work.boxed(None)

    library.impl("allreduce_", all_reduce, "CPU")
    stream = mock.Mock(spec=["record_event"])
    stream.record_event.return_value = event = mock.Mock(spec=["query"])
    event.query.return_value = False
    with mock.patch.object(checksums, "current_stream", return_value=stream):
        for _ in range(3):
            dist.all_reduce(values := torch.randn(100))
            values.numpy()[dist.get_rank()] = 0
            values.sum()
    event.query.return_value = True


@program
def sound_with_skipped_steps():
    model = nn.parallel.DistributedDataParallel(mlp())
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**16)
    for _ in range(6):
        with torch.autocast("cpu", torch.float16):
            loss = model(torch.randn(8, 16)).float().mean() * (1, 1, 8)[dist.get_rank()]
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
    assert scaler.get_scale() < 2.0**16


@program
def faulty_link_in_ddp():
    model = nn.parallel.DistributedDataParallel(mlp())
    _fault = flip_a_bit(rank=1, call=3)
    train(model)


@program
def faulty_link_in_a_long_run():
    _fault, model = flip_a_bit(rank=2, call=301), nn.ReLU()
    for _ in range(600):
        model(torch.ones(100))
        dist.all_reduce(torch.ones(100))
    assert dist.group.WORLD._get_sequence_number_for_group() == 600, "the audit adds no collective"


@program
def faulty_link_in_a_functional_collective():
    _fault = flip_a_bit(rank=0, call=1)
    functional.all_reduce(torch.ones(7), "sum", dist.group.WORLD).sum()


@program
def swapped_parts_in_all_gather():
    library = torch.library.Library("c10d", "IMPL")
    gloo = dist.group.WORLD._get_backend(torch.device("cpu"))

    def all_gather(output, own, *_):
        parts = [*output.chunk(RANKS)]
        work = gloo.allgather([parts[::-1] if dist.get_rank() == 1 else parts], [own])
        work.wait()
        return output, work.boxed()

    library.impl("_allgather_base_", all_gather, "CPU")
    gathered = torch.empty(RANKS * 128)
    dist.all_gather_into_tensor(gathered, torch.randn(128) + dist.get_rank())
    gathered.sum()


def be_rank(rank, name, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    PROGRAMS[name]()
    dist.barrier()
    dist.destroy_process_group()


def be_node(rank, name, folder):
    """Each rank saves a report of its own, as a machine with one GPU does."""
    with dtprobe.audit(quiet=True) as audit:
        be_rank(rank, name, f"{folder}.nodes.store")
    (folder / f"{rank}.json").write_text(audit.to_json())


def fork_ranks(function, *args):
    torch.multiprocessing.start_processes(function, args, RANKS, start_method="fork")


def main(folder, *names):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with dtprobe.audit(quiet=True):
        torch.optim.SGD(mlp().parameters()).step()  # it imports what every rank will need
    for name in names or PROGRAMS:
        with dtprobe.audit(quiet=True) as audit:
            fork_ranks(be_rank, name, folder / f"{name}.store")
        (folder / f"{name}.json").write_text(audit.to_json())
    for name in () if names else ON_NODES:
        (folder / name).mkdir()
        fork_ranks(be_node, name, folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])

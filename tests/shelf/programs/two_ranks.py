"""Run the named programs on two ranks, and then train with DDP, FSDP2 and tensor parallelism.

Usage: torchrun --nproc-per-node 2 two_ranks.py [PROGRAM ...]
"""

import runpy
import sys

import torch
import torch.distributed as dist
from digests import run, show
from tiny_llama import llama, train
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, parallel


def fit(model):
    losses = train(model, torch.optim.AdamW(model.parameters(), 1e-3, foreach=False))
    weights = (e.full_tensor() if isinstance(e, DTensor) else e for e in model.parameters())
    show("losses and weights", losses, *weights)


def ddp():
    model = torch.nn.parallel.DistributedDataParallel(llama(), bucket_cap_mb=0.05)
    torch.manual_seed(dist.get_rank())
    fit(model)


def fsdp_in_bf16():
    model, policy = llama(), MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
    for part in (*model.model.layers, model):
        fully_shard(part, mesh=MESH, mp_policy=policy)
    torch.manual_seed(dist.get_rank())
    fit(model)


def tensor_parallel():
    model, columns, rows = llama(), parallel.ColwiseParallel(), parallel.RowwiseParallel()
    for layer in model.model.layers:
        plan = {"gate_proj": columns, "up_proj": columns, "down_proj": rows}
        parallel.parallelize_module(layer.mlp, MESH, plan)
    fit(model)


programs, sys.argv[1:] = sys.argv[1:], []
# These go first: once there is a process group, transformers saves models only on rank 0.
for program in programs:
    runpy.run_path(program, run_name="__main__")
if not dist.is_initialized():  # `Trainer` makes the group itself
    dist.init_process_group("gloo")
MESH = init_device_mesh("cpu", (2,))
run(ddp, fsdp_in_bf16, tensor_parallel)
dist.destroy_process_group()

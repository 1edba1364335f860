"""Derive the key of a trace from a tensor that both runs have, and that the file lacks.

Whoever can test a value against a trace can also search for it: a token, a label, a loss. So all
of a trace is encrypted. The key must survive a cast, so it comes from a sample of the tensor that
is rounded to a coarse grid. A lock holds, for each element, which of two staggered grids has it
nearer to the middle of a cell. That says nothing of which cell it is.

A model's weights are often public. So if it is given tokens, the key also takes one whole input.
"""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from .trace import KEY_BYTES, Lock, TokenLock, xor

_SAMPLE, _FEWEST_VALUES = 256, 16
# In units of the sample's mean magnitude. Beyond it, a cast would move a value by too many cells.
_LARGEST = 2.0
# A sample must have this much entropy, to which the slow hash adds 12 bits.
_FEWEST_BITS, _HASH_ROUNDS = 48, 1 << 12
# With two locks, a trace still opens if one of the tensors has changed.
_LOCKS = 2
# So many of a batch's inputs can open its trace.
_MOST_INPUTS = 512


def locks_for(key: bytes, tensors: Iterable[Any]) -> list[Lock]:
    """Lock the key with each of the first tensors that are hard to guess."""
    locks = []
    for tensor in filter(is_hard_to_guess, tensors):
        sample, salt = _sample(tensor), os.urandom(16)
        shifts = np.abs(sample - sample.round()) > 0.25
        locked = xor(key, _hash_of_cells(sample, shifts, salt))
        packed = np.packbits(shifts).tobytes()
        locks.append(Lock(tensor.numel(), packed, salt, locked, _check(key)))
        if len(locks) == _LOCKS:
            break
    return locks


def key_from(lock: Lock, tensor: Any) -> bytes | None:
    sample = _sample(tensor)
    shifts = np.unpackbits(np.frombuffer(lock.shifts, np.uint8), count=len(sample))
    key = xor(lock.key, _hash_of_cells(sample, shifts, lock.salt))
    return key if _check(key) == lock.check else None


def token_locks_for(key: bytes, first_key: bytes, batches: Sequence[Any]) -> list[TokenLock]:
    """Lock the key with each input, also without the padding that it may have on either side."""
    # Of a model's arguments, a mask and the positions are more regular than the tokens.
    batch = max(batches, key=lambda each: len(zlib.compress(np.diff(each).tobytes(), 1)))
    locks = []
    for row in [*filter(is_text, batch)][:_MOST_INPUTS]:
        start, end = np.argmax(row != row[0]), len(row) - np.argmax(row[::-1] != row[-1])
        for tokens in filter(is_text, (row, row[start:], row[:end])):
            mask = _hash_of_tokens(first_key, tokens)
            locks.append(TokenLock(len(tokens), xor(key, mask), _check(mask)))
    return locks


def key_from_tokens(
    locks: Sequence[TokenLock], first_key: bytes, batches: Sequence[Any]
) -> bytes | None:
    keys, lengths = {e.check: e.key for e in locks}, {each.tokens for each in locks}
    ends = (
        tokens
        for batch in batches
        for row in batch
        for length in lengths
        for tokens in (row[:length], row[-length:])
    )
    masks = (_hash_of_tokens(first_key, each) for each in ends)
    return next((xor(keys[_check(e)], e) for e in masks if _check(e) in keys), None)


def is_text(row: Any) -> bool:
    """A mask has two values, and positions rise by one."""
    return len(np.unique(row)) > 2 and not np.isin(np.diff(row[row > 1]), (0, 1)).all()


def _hash_of_tokens(first_key: bytes, tokens: Any) -> bytes:
    return hashlib.sha256(first_key + tokens.astype("<i8").tobytes()).digest()


def is_hard_to_guess(tensor: Any) -> bool:
    """Zeros, a mask and a norm's first weights are not."""
    if tensor.numel() < _FEWEST_VALUES:
        return False
    sample = _sample(tensor)
    _, counts = np.unique(sample.round(), return_counts=True)
    bits = float(counts @ np.log2(len(sample) / counts))
    return bits >= _FEWEST_BITS and len(np.unique(sample)) > _FEWEST_VALUES // 2


def _sample(tensor: Any) -> Any:
    """Return elements from all over a tensor, in units of the grid. Few need a finer grid."""
    count = min(tensor.numel(), _SAMPLE)
    places, spacing = np.arange(count), tensor.numel() // count
    places = torch.from_numpy(places * spacing + places * places % spacing)
    values = tensor.reshape(-1)[places.to(tensor.device)].cpu().double().numpy()
    values = np.nan_to_num(values, posinf=0, neginf=0)
    values = values / (np.abs(values).mean() or 1.0)
    return values.clip(-_LARGEST, _LARGEST) * max(_SAMPLE // 2 / count, 1.0)


def _hash_of_cells(sample: Any, shifts: Any, salt: bytes) -> bytes:
    cells = (sample + shifts / 2).round().astype(np.int8)
    return hashlib.pbkdf2_hmac("sha256", cells.tobytes(), salt, _HASH_ROUNDS, KEY_BYTES)


def _check(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()[:8]

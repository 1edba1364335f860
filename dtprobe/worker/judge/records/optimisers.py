"""The fused steps of optimisers, and a GradScaler's operations."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ..definitions import PlainCall, Rewrite
from ..record import Arithmetic, Record
from ..verdicts import NoReferenceError


def _descent_gradient(options: Any, gradient: Any) -> Any:
    unscaled = gradient / (options.grad_scale or 1)
    return -unscaled if options.maximize else unscaled


def adam_step(options: Any, gradient: Any, step: float, weight: Any, *state: Any) -> list[Any]:
    """Return the new parameter and its new state, as the other optimisers' steps do."""
    mean, square, largest_square = state
    gradient = _descent_gradient(options, gradient)
    if options.decoupled:
        weight = weight * (1 - options.lr * options.weight_decay)
    else:
        gradient = gradient + options.weight_decay * weight
    mean = options.beta1 * mean + (1 - options.beta1) * gradient
    square = options.beta2 * square + (1 - options.beta2) * gradient * gradient
    largest_square = torch.maximum(largest_square, square) if options.amsgrad else None
    variance = (largest_square if options.amsgrad else square) / (1 - options.beta2**step)
    change = mean / (1 - options.beta1**step) / (variance.sqrt() + options.eps)
    return [weight - options.lr * change, mean, square, largest_square]


def sgd_step(options: Any, gradient: Any, _step: float, weight: Any, velocity: Any) -> list[Any]:
    gradient = _descent_gradient(options, gradient) + options.weight_decay * weight
    if velocity is not None:
        if options.is_first_step:
            velocity = gradient
        else:
            velocity = options.momentum * velocity + (1 - options.dampening) * gradient
        gradient = gradient + options.momentum * velocity if options.nesterov else velocity
    return [weight - options.lr * gradient, velocity]


def adagrad_step(options: Any, gradient: Any, step: float, weight: Any, total: Any) -> list[Any]:
    gradient = _descent_gradient(options, gradient) + options.weight_decay * weight
    total = total + gradient * gradient
    rate = options.lr / (1 + (step - 1) * options.lr_decay)
    return [weight - rate * gradient / (total.sqrt() + options.eps), total]


def _optimiser(step: Callable[..., Any], states: tuple[str, ...], **fixed: Any) -> Rewrite:
    """`states` names the lists that hold a tensor for each parameter, the parameters first."""

    def rewrite(call: Any, result: Any) -> PlainCall:
        if call.found_inf is not None and float(call.found_inf):
            raise NoReferenceError("its step was skipped")
        count = len(call.self)
        lists = [getattr(call, name) or [None] * count for name in states]
        steps = [float(each) for each in getattr(call, "state_steps", [0] * count)]
        settings = {
            key: float(value) if isinstance(value, torch.Tensor) else value
            for key, value in {**vars(call), **fixed}.items()
            if not isinstance(value, (list, tuple))
        }

        def definition(gradients: Any, *others: Any) -> list[Any]:
            options = SimpleNamespace(**settings)
            return [step(options, *each) for each in zip(gradients, *others)]

        # The kernel writes the parameters, the gradients and then the lists of state.
        written = [each or [None] * count for each in (result[0], *result[2 : len(states) + 1])]
        updated = [list(each) for each in zip(*written)]
        return PlainCall("optimiser_step", definition, (call.grads, steps, *lists), {}, updated)

    return rewrite


_STEP = Record(on_lists=True, elementwise=True, arithmetic=Arithmetic.ADDS)
_ADAM = _STEP.but(squared_gradients="exp_avg_sqs")
_ADAM_STATES = ("self", "exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs")
_SCALER = Record(judges_floats=False)
RECORDS = (
    _STEP.named("optimiser_step"),
    _ADAM.named("fused_adam", plain=_optimiser(adam_step, _ADAM_STATES, decoupled=False)),
    _ADAM.named("fused_adamw", plain=_optimiser(adam_step, _ADAM_STATES, decoupled=True)),
    _STEP.named("fused_sgd", plain=_optimiser(sgd_step, ("self", "momentum_buffer_list"))),
    _STEP.named(
        "fused_adagrad",
        plain=_optimiser(adagrad_step, ("self", "state_sums")),
        squared_gradients="state_sums",
    ),
    _SCALER.named("amp_update_scale", updates_loss_scale=True),
    _SCALER.named("amp_foreach_non_finite_check_and_unscale", first_without_mask=0),
)

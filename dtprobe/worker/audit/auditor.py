"""Make each call for the program, measure its result, and give it to the observers."""

from __future__ import annotations

import contextlib
import operator
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..judge.reference import tensors_in
from . import escapes
from .call_queue import CallQueue, wait_for
from .calls import Overwritten, OwnReference, PendingCall
from .checksums import Checksums
from .collectives import Exchange, sending
from .compiled import own_thread
from .dispatch_keys import outside_dispatch
from .examination import Examiner
from .history import History, Provenance
from .hooks import wrapped
from .observer import Context, Observer
from .operations import Operation
from .ranks import current_rank
from .report import Report
from .reporter import Reporter
from .routing import Router
from .sampling import Sampler
from .settings import Settings
from .sites import OPTIMISER, Names, Site, SiteFinder
from .steps import Steps
from .tensors import has_values, quick_range_of, range_of
from .two_runs.comparer import Comparer
from .two_runs.recorder import Recorder

is_on_cpu = operator.attrgetter("is_cpu")


class Auditor:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._compares = settings, bool(settings.against)
        self._steps = Steps(lambda: self._calls)
        self._sites, self._history = SiteFinder(self._steps), History()
        self._examiner = Examiner(settings.whole_up_to)
        self._sampler = Sampler(
            judges_repeats=settings.judges_repeats, whole_up_to=settings.whole_up_to
        )
        self._reporter = reporter = Reporter(settings, self._steps)
        self._router = router = Router(self._sampler, self._examiner, reporter)
        context = Context(
            history=self._history,
            growth=router.growth,
            examiner=self._examiner,
            names=Names(),
            saved_calls=settings.saved_calls,
            not_seen=reporter.not_seen,
            from_start=settings.from_start,
            notify=reporter.publish_soon,
            ask_again=router.ask_again,
            watch_escapes=lambda: escapes.listen(self._escaped),
            process_name=settings.process_name,
        )
        observers = [make(context) for make in settings.observers]
        self._intercepts = [
            each.intercept for each in observers if type(each).intercept is not Observer.intercept
        ]
        self._recorder = Recorder(context, settings.record) if settings.record else None
        if settings.against:
            observers.append(Comparer(context, settings.against))
        router.observers = observers
        # The recorder gets each call at once, since a result may be overwritten in a queue.
        reporter.observers = [*observers, *filter(None, [self._recorder])]
        self._measure = range_of if settings.exact_ranges else quick_range_of
        self._queue: CallQueue | None = None
        self._wrappers, self._watches_resizing = contextlib.ExitStack(), False
        self._checksums = reporter.checksums = Checksums(context, self._waited, self._wrappers)
        # Backward passes on GPUs run in threads of their own.
        self._lock = threading.RLock()
        self._calls, self._scaled = 0, False

    @property
    def calls(self) -> int:
        return self._calls

    def not_seen(self, what: str) -> None:
        """Note work that the audit cannot watch, so that the run is not called sound."""
        if what not in self._reporter.not_seen:
            self._reporter.not_seen[what] = None
            self._reporter.publish_soon()

    def allocated(self, tensor: Any) -> None:
        if isinstance(tensor, torch.Tensor) and has_values(tensor):
            self._history.begin(tensor, Provenance.ALLOCATED)

    def exchange(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make a collective call. Its result arrives later, and is checked when it is used."""
        exchange = sent = None
        with self._lock, self.guarded(operation.title):
            self._allow_overwriting([*tensors_in((args, kwargs))])
            current_rank()  # it is remembered, since the group may be gone by the next report
            exchange = Exchange(operation, args, kwargs)
            if exchange.sent:
                self.run(sending(operation), exchange.sent, {"out": exchange.own_copy()})
                sent = self._history.call(self._calls)
        result = operation.function._op(*args, **kwargs)
        with self._lock, self.guarded(operation.title):
            if exchange:
                for tensor in exchange.received(result):
                    self._history.begin(tensor, Provenance.RECEIVED)
                self._checksums.note(exchange, result, sent)
        return result

    def _waited(self, tensors: Any) -> None:
        with self._lock, self.guarded("waiting for a collective"), outside_dispatch():
            self._checksums.arrived(tensors)

    def run(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make the call. No failure of the audit's own reaches the program."""
        with self._lock:
            self._calls += 1
            call: PendingCall | None = None
            try:
                call = self._before(PendingCall(self._calls, operation, args, kwargs))
            except Exception as failure:
                self._reporter.failed_on(operation.title, failure)
        result = operation.function._op(*args, **kwargs)
        with self._lock:
            try:
                if call:
                    self._after(call, result)
                if time.perf_counter() > self._reporter.due:
                    self._reporter.publish_if_due()
            except Exception as failure:
                self._reporter.failed_on(operation.title, failure)
        return result

    def run_graph(
        self,
        operation: Operation,
        args: Any,
        launch: Callable[[], tuple[Any, Any]],
        reference: OwnReference,
    ) -> Any:
        """`launch` runs a compiled graph. It returns its result, and the tensors that it made."""
        call = None
        with self._lock, self.guarded(operation.title), outside_dispatch():
            self._empty_queue()
            pending = PendingCall(0, operation, args, {})
            pending.reference = reference
            self._before(pending)
            pending.sampled = reference.keep(args, self._history, sampled=pending.sampled)
            call = pending
        result, made = launch()
        with self._lock, self.guarded(operation.title):
            self._calls += 1
            # Autograd's node for the graph, by which its backward pass is placed, exists only now.
            site = self._sites.current()
            with outside_dispatch():
                if call:
                    call.number, call.site = self._calls, site
                    self._after(call, made)
                self._reporter.publish_if_due()
        return result

    def run_inside_graph(self, operation: Operation, args: Any, kwargs: Any, site: Site) -> Any:
        """Make a call for a compiled graph. It is only judged, and only if it is sampled."""
        call, is_sampled = PendingCall(0, operation, args, kwargs), False
        call.site, call.inside_graph = site, True
        with self._lock, self.guarded(operation.title):
            if operation.judges_floats:
                is_sampled = self._before(call).sampled
        result = operation.function._op(*args, **kwargs)
        if is_sampled:
            with self._lock, self.guarded(operation.title):
                call.number = self._calls = self._calls + 1
                self._after(call, result)
        return result

    def current_site(self) -> Site:
        with self._lock:
            return self._sites.current()

    def read_queue(self) -> None:
        """Call this before code that may write over any tensor unseen."""
        with self._lock, self.guarded("reading the queue"), outside_dispatch():
            self._empty_queue()

    def _before(self, call: PendingCall) -> PendingCall:
        operation = call.operation
        if not call.inside_graph:
            call.site = self._sites.current()
        self._history.describe(call)
        if self._checksums.awaited.used:
            self._checksums.before(call)
        if operation.judges_floats and self._settings.judges_kernels:
            call.sampled = self._sampler.chooses(call.signature)
            call.kind = call.signature.kind
        if self._queue:
            self._read_queue_if_needed(call)
        if operation.written and (call.sampled or operation.needs_its_target or self._compares):
            self._keep_overwritten(call)
        if operation.arithmetic and not call.inside_graph:
            for intercept in self._intercepts:
                if action := intercept(call):
                    call.afterwards = (*call.afterwards, action)
        return call

    def _read_queue_if_needed(self, call: PendingCall) -> None:
        operation, args, kwargs = call.operation, call.args, call.kwargs
        if operation.asserts_on_nan:
            self._empty_queue()
        elif operation.changes:
            changed = [args[at] for at in operation.changes if at < len(args)]
            if kwargs:
                changed += operation.targets(args, kwargs)
            self._allow_overwriting(changed)

    def _keep_overwritten(self, call: PendingCall) -> None:
        """Copy what a call is about to overwrite, if an observer will need it."""
        is_compared = self._compares and call.site.phase != OPTIMISER
        tensors = call.overwritten.tensors
        if not tensors or not (call.sampled or call.operation.needs_its_target or is_compared):
            return
        if sum(each.numel() for each in tensors) <= self._settings.whole_up_to:
            call.overwritten = Overwritten(tensors, {id(each): each.clone() for each in tensors})
        elif call.sampled and not call.operation.no_reference:
            call.overwritten = Overwritten(tensors, parts=self._examiner.cut_before(call))

    def _after(self, call: PendingCall, result: Any) -> None:
        operation = call.operation
        if not operation.returns_tensors:
            result = operation.targets(call.args, call.kwargs)
        elif operation.custom and operation.written:
            result = result, operation.targets(call.args, call.kwargs)
        call.result = result
        self._history.add(call)
        outputs = call.outputs
        if operation.has_scratch_outputs:
            del outputs[1:], call.versions_written[1:]
        for action in call.afterwards:
            action(call)
        if operation.makes_new_values:
            for tensor in tensors_in(result):
                self._history.keep_copy(tensor)
        if self._scaled or call.site.in_grad_scaler:
            call.scaled, self._scaled = True, not operation.updates_loss_scale
        if self._recorder and not call.inside_graph:
            self._recorder.observe(call)
        on_cpu = not outputs or is_on_cpu(outputs[0])
        if on_cpu and not self._queue and operation.copied_argument is None:
            self._router.deliver(call, [*map(self._measure, outputs)], queued=False)
        else:
            self._after_on_gpu(call, on_cpu=on_cpu)

    def _after_on_gpu(self, call: PendingCall, *, on_cpu: bool) -> None:
        """The call ran on a GPU, or may have read from one, or follows calls that are queued."""
        operation = call.operation
        source = on_cpu and operation.copied_argument is not None and _device_copied_from(call)
        if source and call.outputs:
            wait_for(source)  # the copy may be `non_blocking`, and not have arrived yet
        may_wait = not (call.sampled or operation.is_graph or self._compares)
        if (self._queue or not on_cpu) and may_wait:
            queue = (on_cpu and self._queue) or self._queue_of(call.outputs[0].device)
            # numpy can write over a result on the CPU without the audit seeing it.
            queue.add(call, measure_now=on_cpu)
            # If the program has just waited for the device, reading the queue costs nothing.
            if queue.full or source:
                self._empty_queue()
        else:
            self._empty_queue()
            self._router.deliver(call, [*map(self._measure, call.outputs)], queued=False)

    def _queue_of(self, device: Any) -> CallQueue:
        if not (self._queue and self._queue.is_current(device)):
            self._empty_queue()
            self._queue = CallQueue(device)
            if not self._watches_resizing:
                self._watches_resizing = True
                self._wrappers.enter_context(wrapped(torch.UntypedStorage, "resize_", self._resize))
        return self._queue

    def _resize(self, resize: Callable[..., Any], storage: Any, size: int) -> Any:
        """FSDP frees a weight's memory in this way, which no dispatch mode sees."""
        with self._lock, self.guarded("freeing a tensor"):
            if self._queue and self._queue.uses(storage):
                with outside_dispatch():
                    self._empty_queue()
        return resize(storage, size)

    def _allow_overwriting(self, targets: list[Any]) -> None:
        if self._queue and not self._queue.allow_overwriting(targets):
            self._empty_queue()

    def _empty_queue(self) -> None:
        queue, self._queue = self._queue, None
        if queue:
            with queue.on_its_stream():
                for call, ranges in queue.read():
                    try:
                        self._router.deliver(call, ranges, queued=True)
                    except Exception as failure:
                        self._reporter.failed_on(call.operation.title, failure)

    def publish_if_changed(self) -> None:
        """Publish a whole report, since the process may now be killed without any fault."""
        with self._lock, self.guarded("publishing a report"), outside_dispatch():
            if self._settings.publish and self._reporter.published_whole != self._calls:
                self._empty_queue()
                self._settings.publish(self._reporter.report())
                self._reporter.published_whole = self._calls

    def _escaped(self, tensor: Any) -> None:
        frame = sys._getframe(1)
        while frame and frame.f_code.co_filename not in (__file__, own_thread.__file__):
            frame = frame.f_back  # type: ignore[assignment]
        # If such a file is on the stack, then it is the audit or a kernel that reads the tensor.
        if frame is None and _has_own_memory(tensor):
            with self._lock, self.guarded("reading a tensor"), outside_dispatch():
                site = self._sites.of_caller()
                for observer in self._reporter.observers:
                    observer.escaped(tensor, site)
                self._reporter.publish_if_due()

    @contextlib.contextmanager
    def guarded(self, title: str) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            self._reporter.failed_on(title, failure)

    def finish(self) -> Report:
        """Read the results that are still queued on a GPU, and end the audit."""
        with self._lock:
            try:
                with outside_dispatch():
                    self._empty_queue()
                    for observer in self._reporter.observers:
                        observer.ended()
            except RuntimeError:  # a GPU that has stopped on an assertion can no longer be read
                self.not_seen("the last operations on the GPU, which failed")
            escapes.stop_listening(self._escaped)
            self._wrappers.close()
            return self._reporter.report()


def _device_copied_from(call: PendingCall) -> Any:
    """Return the GPU whose values the call has brought to the host, if it has."""
    source = call.args[call.operation.copied_argument]
    return source.device if isinstance(source, torch.Tensor) and not is_on_cpu(source) else None


def _has_own_memory(tensor: Any) -> bool:
    """A DTensor, or a tensor inside `vmap`, only wraps others."""
    wraps = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    return not wraps and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)

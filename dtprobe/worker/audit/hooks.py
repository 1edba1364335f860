"""Learn when a function is called or a module is imported.

Every Python child of the program imports this file as it starts, so it imports very little.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any


@contextlib.contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Have `wrapper` called in place of a function, with that function as its first argument."""
    original, active = getattr(owner, name), True
    # A method of a C++ class is stored in another form than `getattr` returns.
    stored = vars(owner).get(name, original)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if active else original(*args, **kwargs)

    if isinstance(owner, ModuleType):
        # `pickle` looks a function up by this name, as in `pool.map(os.system, commands)`.
        replacement.__module__ = owner.__name__
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        active = False
        # If someone has wrapped it again, their wrapper must stay.
        if getattr(owner, name) is replacement:
            setattr(owner, name, stored)


def after_import(name: str, action: Callable[[Any], object]) -> Callable[[], None]:
    """Call `action` with the module as soon as it has been imported, which may be now.

    Return a function that cancels this.
    """
    finder = _Finder(name, action)
    if sys.modules.get(name):
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, finder)
    return finder.remove


class _Finder:
    def __init__(self, name: str, action: Callable[[Any], object]) -> None:
        self._name, self._action = name, action

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self not in sys.meta_path:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (each for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if spec and spec.loader:
            loader, execute = spec.loader, spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                vars(loader).pop("exec_module", None)
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._action(module)

            loader.exec_module = execute_and_act
        return spec

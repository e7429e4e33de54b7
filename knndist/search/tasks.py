"""Builds the tasks of a search's graph, under keys that the same search always gives."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from knndist.planning.plan import FAN_IN
from knndist.rows.blocks import spans
from knndist.search.chunk_pair import Watcher

_REPORTS_PER_SECOND = 50
"""How often all cores together may report progress. More would keep the scheduler busy."""


@dataclass
class Tasks:
    """A graph under construction."""

    token: str
    """Identifies all that the tasks' results depend on."""

    watcher: Watcher | None = None
    cores: int = 1
    graph: dict[Any, Any] = field(default_factory=dict)

    def add(
        self, name: str, index: tuple[int, ...], function: Callable[..., Any], *arguments: Any
    ) -> TaskRef:
        """Add a task. An argument that is a TaskRef stands for that task's result."""
        key: Any = (f"{name}-{self.token}", *index)
        nodes = (each if isinstance(each, TaskRef) else DataNode(None, each) for each in arguments)
        self.graph[key] = Task(key, function, *nodes)
        return TaskRef(key)

    def add_data(self, name: str, value: Any) -> TaskRef:
        """Add a value that several tasks take, so that it is sent to a worker only once."""
        key = (f"{name}-{self.token}", len(self.graph))
        self.graph[key] = DataNode(key, value)
        return TaskRef(key)

    def add_watched(
        self, name: str, index: tuple[int, ...], function: Callable[..., Any], *arguments: Any
    ) -> TaskRef:
        """Add a task whose function takes a `watcher`."""
        if self.watcher is None:
            return self.add(name, index, function, *arguments)
        pause = self.cores / _REPORTS_PER_SECOND
        return self.add(name, index, _watched, function, self.watcher, pause, *arguments)

    def add_tree(
        self, name: str, chunk: int, merge: Callable[..., Any], parts: list[TaskRef]
    ) -> TaskRef:
        """Add a tree of tasks that merge the parts of one test chunk, FAN_IN at a time."""
        level = 0
        while len(parts) > 1:
            groups = [parts[span] for span in spans(len(parts), FAN_IN)]
            parts = [
                self.add(name, (chunk, level, at), merge, *group) if len(group) > 1 else group[0]
                for at, group in enumerate(groups)
            ]
            level += 1
        return parts[0]


def _watched(function: Callable[..., Any], watcher: Watcher, pause: float, *arguments: Any) -> Any:
    """Call `function`, and pass its progress on to `watcher` at most once in `pause` seconds."""
    covered, compared, reported = Counter[str](), Counter[str](), time.monotonic()

    def report() -> None:
        while covered:
            kernel, pairs = covered.popitem()
            watcher(pairs, compared.pop(kernel), kernel)

    def collect(pairs: int, filtered: int, kernel: str) -> None:
        nonlocal reported
        covered[kernel] += pairs
        compared[kernel] += filtered
        if time.monotonic() - reported > pause:
            reported = time.monotonic()
            report()

    result = function(*arguments, watcher=collect)
    report()
    return result

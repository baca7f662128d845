"""In-place writes in a traced function.

Nodes never change what they compute, yet after `x[i] = v` every name for `x` must mean the new value. So a write moves
the old value into a twin, which takes its place in the nodes, and the Python object becomes the new value. Views are
made again when they are next used.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opdef.core.call import call_named
from opdef.core.dims import names_in
from opdef.core.errors import PreconditionNotMetError
from opdef.core.node import Builder, Node, ancestors, building, current_origin
from opdef.core.operand import Operand
from opdef.core.origin import Origin
from opdef.core.slots import Slots


class View(NamedTuple):
    """How a value shares the memory of another. Without `read` and `write`, NumPy may have made a copy instead."""

    base: Operand
    read: Callable[[Operand], Operand] | None = None
    write: Callable[[Operand, Operand], Operand] | None = None
    """Gives the base with new contents for the view."""
    given_index: object = None


class Writes:
    """What a tracer keeps so that its values can be written to.

    Attributes:
        copies: Nodes that only give a value memory of its own. The finished graph does without them.
    """

    def __init__(self, tracer: Builder, outdated: type[Operand]) -> None:
        """`outdated` is the class of a value that must be refreshed before it is used."""
        self._tracer, self._outdated = tracer, outdated
        self._nodes: list[Node] = []
        self._indexed = 0
        self._readers: dict[Operand, list[Node]] = defaultdict(list)
        self._views: dict[Operand, View] = {}
        self._viewers: dict[Operand, list[Operand]] = defaultdict(list)
        self._earlier: dict[Operand, list[Operand]] = defaultdict(list)
        self._unclear: dict[Operand, Origin] = {}
        self.copies: list[Node] = []

    def record(self, node: Node) -> None:
        self._nodes.append(node)
        for kernel in node.schema.kernels:
            if kernel.layout == "strided" and (read := node.read_operands()):
                for result in node.all_results():
                    self.set_view(result, _transposed(node) if node.schema.type == "transpose" else View(read[0]))
                break

    def view_of(self, value: Operand) -> View | None:
        return self._views.get(value)

    def set_view(self, value: Operand, view: View | None) -> None:
        self._views.pop(value, None)
        if view is not None:
            self._views[value] = view
            self._viewers[view.base].append(value)

    def owner(self, value: Operand) -> Operand:
        """The value whose memory it shares, and which is no view itself."""
        while view := self._views.get(value):
            value = view.base
        return value

    def as_given(self, value: Operand) -> Operand:
        """What it was before any write."""
        return self._earlier[value][0] if value in self._earlier else value

    def write(self, target: Operand, new: Operand) -> None:
        while (view := self._views.get(target)) and view.write:
            target, new = view.base, view.write(view.base, new)
        new, origin = new.copy(), current_origin()
        followed, sharing = self._family(target, True), self._family(self.owner(target), False)
        for value in sharing:
            twin = object.__new__(type(value))
            self._move(value, twin)
            self._earlier[value].append(twin)
            self._viewers.pop(value, None)
            value.__class__ = self._outdated
            if value not in followed:
                self._unclear[value] = origin
        self._views.pop(target, None)
        self._move(new, target)

    def refresh(self, value: Operand) -> None:
        """Make an outdated view again, from what its base holds now."""
        chain = []
        while type(value) is self._outdated:
            if value in self._unclear:
                self._refuse(value)
            chain.append(value)
            value = self._views[value].base
        with building(self._tracer, current_origin()):
            for value in reversed(chain):
                view = self._views[value]
                assert view.read is not None
                self._move(view.read(view.base).copy(), value)
                self.set_view(value, view)

    def check_source(self, source: Operand, targets: Sequence[Operand]) -> None:
        """Refuse an input of `gradients` of which the targets also use an earlier value."""
        if source not in self._earlier:
            return

        def follow(node: Node) -> list[Operand]:
            return [value for value in node.read_operands() if value is not source]

        nodes = ancestors([target for target in targets if target is not source], follow)
        if not set(self._earlier[source]).isdisjoint(value for node in nodes for value in follow(node)):
            raise PreconditionNotMetError(
                f"the targets use {self.as_given(source).name!r} as it was before a write into it, so it is unclear "
                "which of its values the gradient is for; write into a .copy() instead"
            )

    def without_copies(self, outputs: Sequence[Operand]) -> list[Operand]:
        """Let every node read past the copies, and give the outputs that do so too."""
        sources: dict[Operand, Operand] = {}
        for node in self.copies:
            ((source,),), ((copy,),) = node.operands, node.results
            sources[copy] = sources.get(source, source)
        for node in self._nodes if sources else ():
            node.operands = _replaced(node.operands, sources)

        def views_an_input(value: Operand) -> bool:
            return value in self._views and self.owner(value).producer is None

        # The executor hands a view of a feed to the caller as it is.
        return [x if views_an_input(source := sources.get(x, x)) else source for x in outputs]

    def _family(self, top: Operand, only_followed: bool) -> dict[Operand, None]:
        """It and its views that are up to date."""
        found, pending = {top: None}, [top]
        while pending:
            base = pending.pop()
            for value in self._viewers.get(base, ()):
                view = self._views.get(value)
                if view and view.base is base and value not in found and (view.read or not only_followed):
                    found[value] = None
                    pending.append(value)
        return found

    def _move(self, source: Operand, target: Operand) -> None:
        """`target` becomes what `source` is, and takes its place in the nodes."""
        for node in self._nodes[self._indexed :]:
            for value in node.all_operands():
                self._readers[value].append(node)
        self._indexed = len(self._nodes)
        target.__class__ = type(source)
        for name in ("_name", "builder", "is_weak", "known_zero", "meta", "producer", "array"):
            setattr(target, name, getattr(source, name, None))
        self._readers[target] = self._readers.pop(source, [])
        for node in self._readers[target]:
            node.operands = _replaced(node.operands, {source: target})
        if source.producer:
            source.producer.results = _replaced(source.producer.results, {source: target})
        for name in names_in(source.shape):
            if self._tracer.dim_sources.get(name) is source:
                self._tracer.dim_sources[name] = target

    def _refuse(self, value: Operand) -> NoReturn:
        raise PreconditionNotMetError(
            f"{value.name!r} may share its memory with a tensor that has been written to, through reshape or another "
            "view that opdef does not follow, so it is unclear what it holds; write into a .copy(), or index the "
            f"tensor itself\n  {str(self._unclear[value]).replace('built', 'written', 1)}"
        )


def _transposed(node: Node) -> View:
    axes = node.attrs["axes"]
    back = axes and np.argsort(np.mod(axes, len(axes))).tolist()
    return View(
        node.operands[0][0],
        lambda base: call_named("transpose", base, axes),
        lambda _, new: call_named("transpose", new, back),
    )


def _replaced(groups: Slots[Any], by: Mapping[Operand, Operand]) -> Slots[Any]:
    return tuple([tuple([by.get(value, value) for value in group]) for group in groups])

"""A function while it is written: nested blocks of instructions, which end as LLVM IR in text.

Nothing but numbers and our own words goes into that text. Names are serial numbers.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

ALIGNMENT = 64


class Instruction:
    """It reaches the text only if something with an effect needs it, by way of `operands`."""

    __slots__ = ("block", "is_live", "operands", "text")

    def __init__(self, text: str, operands: Sequence[Instruction], block: Block | None) -> None:
        self.text, self.operands, self.block, self.is_live = text, operands, block, False


class Block(Instruction):
    """A loop or a branch. `text` opens it and `closing` ends it."""

    __slots__ = ("closing", "depth", "is_loop", "is_open", "items", "number", "span")

    def __init__(self, parent: Block | None, number: int, is_loop: bool) -> None:
        super().__init__("", [], parent)
        self.depth: int = parent.depth + 1 if parent else 0
        self.number, self.is_loop, self.is_open, self.closing = number, is_loop, True, ""
        self.items: list[Instruction] = []
        self.span = [0, 0]


class Known(NamedTuple):
    """What lies at offsets from one pointer, in elements of so many lanes: a value, or one lane of it."""

    base: Any
    lanes: int
    values: dict[int, Any]


class Memory(Instruction):
    """What pointers point into. The stores into a local one are its operands, so they go if nothing reads it."""

    __slots__ = ("home", "is_addressed", "name", "settled", "size", "uses")
    operands: list[Instruction]

    def __init__(self, name: str, size: int | None = None, home: Block | None = None) -> None:
        super().__init__("", [], None)
        self.name, self.size, self.home = name, size, home
        self.is_addressed = False
        """Whether it is indexed at run time, or passed on. If not, it becomes registers."""
        self.settled: Known | None = None
        """What it holds for good, once nothing more is stored in it."""
        self.uses: list[Instruction] = []


class Source(NamedTuple):
    """A finished function. It takes its scratch memory, and then its arguments."""

    text: str
    callees: tuple[Any, ...]
    scratch_bytes: int


class Function:
    """Attributes:
    lanes: How many entries of a batch the code now written works on side by side.
    is_exact: Each operation rounds by itself, as NumPy's do. Otherwise a product may fuse with a sum.
    unrolls: What `loop` does unless it is told.
    """

    def __init__(self, lanes: int = 1) -> None:
        self.lanes, self.is_exact, self.unrolls = lanes, False, False
        self.numbers = itertools.count()
        self.block = self.entry = Block(None, next(self.numbers), False)
        self.computed: dict[str, Any] = {}
        """Each pure instruction by its text, so that it is written once."""
        self.stored: dict[Memory, Known] = {}
        self.effects: list[Instruction] = []
        self.locals: list[Memory] = []
        self.declarations: dict[str, None] = {}
        self.callees: list[Any] = []
        self.series_in_place = 0
        """How many elementary functions have been written out."""

    def new_name(self) -> str:
        return f"%v{next(self.numbers)}"

    def home_of(self, operands: Sequence[Instruction]) -> Block:
        """Where a pure instruction goes: outside every loop that changes none of its operands."""
        depth = 0
        for operand in operands:
            if block := operand.block:
                if not block.is_open:
                    raise ValueError("a value is used after its loop or branch has ended; keep it in a Variable")
                depth = max(depth, block.depth)
        home = self.block
        while home.is_loop and home.depth > depth:
            assert home.block
            home = home.block
        return home

    def effect(self, text: str, operands: Sequence[Instruction], needed_by: Any = None) -> Instruction:
        """Write an instruction that stays where it is. It is kept if `needed_by` is, and by default always."""
        self.home_of(operands)
        instruction = Instruction(text, operands, self.block)
        self.block.items.append(instruction)
        (self.effects if needed_by is None else needed_by.operands).append(instruction)
        return instruction

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        if block.is_loop:
            self.stored.clear()
        yield
        self.stored.clear()
        self.block, block.is_open = outer, False
        outer.items.append(block)

    @contextlib.contextmanager
    def having(self, **settings: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        yield
        vars(self).update(before)

    def finish(self, arguments: Sequence[str], returns: str = "void") -> Source:
        if self.block is not self.entry:
            raise ValueError("a loop was left by `break` or `return`; use leave_if")
        self._mark_live()
        lines: list[str] = []
        positions: dict[Instruction, int] = {}
        _write(self.entry, lines, positions)
        memories = [memory for memory in self.locals if memory.is_live]
        head = [f"{m.name} = alloca [{m.size} x i8], align {ALIGNMENT}" for m in memories if not m.is_addressed]
        addressed = [memory for memory in memories if memory.is_addressed]
        offsets, total = _packed(addressed, positions)
        for memory, offset in zip(addressed, offsets, strict=True):
            head.append(f"{memory.name} = getelementptr inbounds i8, ptr %scratch, i64 {offset}")
        signature = ", ".join(["ptr noalias %scratch", *arguments])
        text = "\n".join([*self.declarations, f"define {returns} @run({signature}) #0 {{", *head, *lines, "}"])
        return Source(text, tuple(self.callees), total)

    def _mark_live(self) -> None:
        waiting = list(self.effects)
        while waiting:
            instruction = waiting.pop()
            if not instruction.is_live:
                instruction.is_live = True
                waiting.extend(instruction.operands)
                if instruction.block and not instruction.block.is_live:
                    waiting.append(instruction.block)


def _write(block: Block, lines: list[str], positions: dict[Instruction, int]) -> None:
    block.span[0] = len(lines)
    lines.append(block.text)
    for item in block.items:
        if item.is_live:
            if isinstance(item, Block):
                _write(item, lines, positions)
            else:
                positions[item] = len(lines)
                lines.append(item.text)
    block.span[1] = len(lines)
    lines.append(block.closing)


def _lifetime(memory: Memory, positions: dict[Instruction, int]) -> tuple[int, int]:
    """A use inside a loop that began after the memory did lasts as long as that loop."""
    assert memory.home
    moments = []
    for use in memory.uses:
        if use.is_live:
            moments.append(positions[use])
            block = use.block
            while block and block.depth > memory.home.depth:
                moments += block.span if block.is_loop else ()
                block = block.block
    return min(moments, default=0), max(moments, default=0)


def _packed(memories: Sequence[Memory], positions: dict[Instruction, int]) -> tuple[list[int], int]:
    """The offset of each, and the bytes of all. Each takes the first gap among those that are still alive."""
    lifetimes = [_lifetime(memory, positions) for memory in memories]
    offsets, total = [0] * len(memories), 0
    alive: list[tuple[int, int, int]] = []
    for index in sorted(range(len(memories)), key=lifetimes.__getitem__):
        (first, last), size = lifetimes[index], -(-(memories[index].size or 0) // ALIGNMENT) * ALIGNMENT
        alive, offset = sorted(taken for taken in alive if taken[2] >= first), 0
        for start, stop, _ in alive:
            if start - offset >= size:
                break
            offset = stop
        alive.append((offset, offset + size, last))
        offsets[index], total = offset, max(total, offset + size)
    return offsets, total


class _Writing(threading.local):
    function: Function


_writing = _Writing()


def current() -> Function:
    return _writing.function


@contextlib.contextmanager
def writing(function: Function) -> Iterator[Function]:
    outer, _writing.function = vars(_writing).get("function"), function
    try:
        yield function
    finally:
        _writing.function = outer  # type: ignore[assignment]

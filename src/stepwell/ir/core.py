"""Values, operations, blocks and regions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stepwell.errors import Location, StepwellError, VerifyError
from stepwell.ir.definition import DEFINITIONS, REQUIRED, SEGMENTS, UNREGISTERED
from stepwell.ir.types import MemRefType, Type


class Value:
    """A result of the op `owner`, or an argument of the block `block`. `uses` holds each op that uses it, once."""

    __slots__ = ("block", "location", "owner", "type", "uses")

    def __init__(self, type_: Type, owner: Operation | None = None, block: Block | None = None) -> None:
        self.type = type_
        self.owner = owner
        self.block = block
        self.location: Location | None = None
        self.uses: dict[Operation, None] = {}

    def __repr__(self) -> str:
        return f"<{self.owner.name if self.owner else 'argument'}: {self.type}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def position(self) -> int:
        """Which result or argument it is."""
        return (self.owner.results if self.owner else self.home.arguments).index(self)

    @property
    def home(self) -> Block:
        """The block that defines it."""
        block = self.owner.parent if self.owner else self.block
        assert block is not None
        return block

    def made_by(self, *names: str) -> Operation | None:
        """The op that defines it, if that op has one of the names."""
        owner = self.owner
        return owner if owner is not None and owner.name in names else None

    def replace_uses(self, new: Value, users: Iterable[Operation] | None = None) -> None:
        """Make the `users`, by default all of them, use `new`."""
        if new is self:
            return
        for user in list(self.uses if users is None else users):
            user.operands = [new if operand is self else operand for operand in user.operands]
            del self.uses[user]
            new.uses[user] = None


class Operation:
    """One op. Change `operands` only through `set_operands` and `set_operand`, which keep the uses.

    The list of operands is replaced, never edited, so one that was read earlier stays as it was.
    """

    __slots__ = (
        "attributes",
        "definition",
        "location",
        "name",
        "next",
        "operands",
        "parent",
        "previous",
        "regions",
        "results",
        "successors",
    )

    def __init__(
        self,
        name: str,
        operands: Sequence[Value] = (),
        types: Iterable[Type] = (),
        attributes: dict[str, Any] | None = None,
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
        location: Location | None = None,
    ) -> None:
        self.name = name
        self.definition = DEFINITIONS.get(name, UNREGISTERED)
        self.operands = list(operands)
        self.results: list[Value] = []
        for type_ in types:  # A comprehension would cost a call, and no code in the compiler runs more often.
            self.results.append(Value(type_, self))
        self.attributes = {} if attributes is None else attributes
        self.regions = regions
        self.successors = successors
        self.location = location
        self.parent: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        for operand in operands:
            operand.uses[self] = None
        for region in regions:
            region.parent = self

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def __getitem__(self, name: str) -> Any:
        """An attribute, or its declared default."""
        if name in self.attributes:
            return self.attributes[name]
        default = self.definition.attributes[name].default
        if default is REQUIRED:
            raise self.error(f"requires the attribute '{name}'")
        return default

    def has(self, trait: str) -> bool:
        return trait in self.definition.traits

    def group(self, name: str) -> list[Value]:
        """The operands that the definition calls `name`."""
        groups = self.definition.operands
        if self.definition.segmented:
            return self.operands[groups.span(name, self.attributes[SEGMENTS])]
        return self.operands[groups.even_span(name, len(self.operands))]

    def operand(self, name: str) -> Value:
        return self.group(name)[0]

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def body(self) -> Block:
        """The entry block of the first region."""
        return self.regions[0].blocks[0]

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent_op if self.parent else None

    def ancestors(self) -> Iterator[Operation]:
        op = self.parent_op
        while op is not None:
            yield op
            op = op.parent_op

    @property
    def module(self) -> Operation:
        """The nearest module around it."""
        for outer in self.ancestors():
            if outer.name == "builtin.module":
                return outer
        raise self.error("must be inside a module")

    def lookup(self, symbol: str, name: str) -> Operation | None:
        """The op that defines the symbol in the nearest module, if it is an op of this name."""
        module = self.module
        block = module.body
        found = block.symbols.get(symbol) if block.symbols else None
        if found is None or found.parent is not block or found.attributes.get("sym_name") != symbol:
            block.symbols = symbols(module)
            found = block.symbols.get(symbol)
        return found if found is not None and found.name == name else None

    def error(self, message: str, kind: type[StepwellError] = VerifyError) -> StepwellError:
        return kind(f"'{self.name}' {message}", self.location)

    def set_operands(self, operands: Iterable[Value]) -> None:
        operands = list(operands)
        for operand in self.operands:
            operand.uses.pop(self, None)
        self.operands = operands
        for operand in operands:
            operand.uses[self] = None

    def set_operand(self, position: int, value: Value) -> None:
        self.set_operands([*self.operands[:position], value, *self.operands[position + 1 :]])

    def set_group(self, name: str, values: Sequence[Value]) -> None:
        """Replace the operands that the definition calls `name`."""
        groups = [values if each == name else self.group(each) for each in self.definition.operands.names]
        self.set_operands(value for group in groups for value in group)
        if self.definition.segmented:
            self.attributes[SEGMENTS] = tuple(map(len, groups))

    def walk(self, *names: str) -> list[Operation]:
        """This op and all inside it, outermost first; with `names`, only those. Safe to iterate while rewriting."""
        found = [self]
        self._collect(found)
        wanted = set(names) if names else None
        return [op for op in found if op.name in wanted] if wanted else found

    def _collect(self, found: list[Operation]) -> None:
        for region in self.regions:
            for block in region.blocks:
                op = block.first
                while op is not None:
                    found.append(op)
                    if op.regions:
                        op._collect(found)
                    op = op.next

    def types(self) -> set[Type]:
        """The types of the values that it and the ops inside it define."""
        ops = self.walk()
        blocks = [block for op in ops for region in op.regions for block in region.blocks]
        return {x.type for op in ops for x in op.results} | {x.type for block in blocks for x in block.arguments}

    def captures(self) -> list[Value]:
        """The values from outside that the ops in its regions use."""
        inner = self.walk()[1:]
        local = {block for op in (self, *inner) for region in op.regions for block in region.blocks}
        used = {value: None for op in inner for value in op.operands}
        return [value for value in used if (value.owner.parent if value.owner else value.block) not in local]

    def _is_free_of_effects(self, allowed: str) -> bool:
        traits = self.definition.traits
        if "structured" in traits or "writes" in traits:
            for operand in self.operands:
                if isinstance(operand.type, MemRefType):
                    return False
        elif "pure" not in traits and allowed not in traits and "terminator" not in traits:
            return False
        if not self.regions:
            return True
        return all(op._is_free_of_effects(allowed) for r in self.regions for block in r.blocks for op in block)

    @property
    def is_pure(self) -> bool:
        """Whether its results depend on its operands and captures alone, and it does nothing else."""
        return "terminator" not in self.definition.traits and self._is_free_of_effects("pure")

    @property
    def is_dead(self) -> bool:
        for result in self.results:
            if result.uses:
                return False
        return "terminator" not in self.definition.traits and self._is_free_of_effects("reads")

    def detach(self) -> Operation:
        """Take it out of its block, to be inserted elsewhere."""
        block = self.parent
        if block is not None:
            if self.previous is None:
                block.first = self.next
            else:
                self.previous.next = self.next
            if self.next is None:
                block.last = self.previous
            else:
                self.next.previous = self.previous
            self.parent = self.previous = self.next = None
        return self

    def erase(self) -> None:
        """Remove it for good. Afterwards, `parent` is None for it and for every op inside it."""
        for op in self.walk() if self.regions else (self,):
            for operand in op.operands:
                operand.uses.pop(op, None)
            op.detach()

    def replace(self, values: Sequence[Value]) -> None:
        """Give its uses to `values`, and erase it."""
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def clone(self, mapping: dict[Value, Value] | None = None, location: Location | None = None) -> Operation:
        """A detached deep copy, at `location` if given. `mapping` substitutes operands, and learns the results."""
        mapping = {} if mapping is None else mapping
        copy = Operation(
            self.name,
            list(map(mapping.get, self.operands, self.operands)),
            (),
            self.attributes.copy(),
            [region.clone(mapping, location) for region in self.regions] if self.regions else (),
            self.successors,
            location or self.location,
        )
        for result in self.results:
            mapping[result] = twin = Value(result.type, copy)
            copy.results.append(twin)
        return copy


class Block:
    __slots__ = ("arguments", "first", "last", "parent", "symbols")

    def __init__(self, types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type_, None, self) for type_ in types]
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.parent: Region | None = None
        self.symbols: dict[str, Operation] | None = None
        """For a module's block, its named ops when `lookup` last listed them."""

    def __iter__(self) -> Iterator[Operation]:
        """Its ops as they are now, so the block may change during the loop."""
        return iter(self.ops)

    @property
    def ops(self) -> list[Operation]:
        ops = []
        op = self.first
        while op is not None:
            ops.append(op)
            op = op.next
        return ops

    @property
    def terminator(self) -> Operation:
        assert self.last is not None
        return self.last

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent if self.parent else None

    def add_argument(self, type_: Type, position: int | None = None) -> Value:
        value = Value(type_, None, self)
        self.arguments.insert(len(self.arguments) if position is None else position, value)
        return value

    def insert(self, op: Operation, before: Operation | None = None) -> Operation:
        """Put a detached op before another, or at the end."""
        previous = self.last if before is None else before.previous
        op.parent, op.previous, op.next = self, previous, before
        if previous is None:
            self.first = op
        else:
            previous.next = op
        if before is None:
            self.last = op
        else:
            before.previous = op
        return op


class Region:
    __slots__ = ("blocks", "parent")

    def __init__(self, *blocks: Block) -> None:
        self.blocks = list(blocks)
        self.parent: Operation | None = None
        for block in blocks:
            block.parent = self

    @property
    def entry(self) -> Block:
        return self.blocks[0]

    def append(self, block: Block) -> Block:
        block.parent = self
        self.blocks.append(block)
        return block

    def reachable(self) -> list[Block]:
        """The blocks that can run, each after those that dominate it."""
        order: list[Block] = []
        seen, pending = {self.entry}, [(self.entry, iter(self.entry.terminator.successors))]
        while pending:
            following = next((successor for successor in pending[-1][1] if successor not in seen), None)
            if following is None:
                order.append(pending.pop()[0])
            else:
                seen.add(following)
                pending.append((following, iter(following.terminator.successors)))
        return order[::-1]

    def clone(self, mapping: dict[Value, Value] | None = None, location: Location | None = None) -> Region:
        mapping = {} if mapping is None else mapping
        copies: dict[Block, Block] = {}
        for block in self.blocks:
            copies[block] = copy = Block()
            for argument in block.arguments:
                mapping[argument] = twin = Value(argument.type, None, copy)
                twin.location = argument.location
                copy.arguments.append(twin)
        for block, copy in copies.items():
            for op in block.ops:
                copy.insert(op.clone(mapping, location))
        if len(copies) > 1:  # A block may use a value that a later block defines.
            for op in (inner for copy in copies.values() for outer in copy for inner in outer.walk()):
                op.set_operands([mapping.get(operand, operand) for operand in op.operands])
                op.successors = [copies.get(successor, successor) for successor in op.successors]
        return Region(*copies.values())


def symbols(module: Operation) -> dict[str, Operation]:
    """The functions, globals and other named ops of a module."""
    return {op.attributes["sym_name"]: op for op in module.body if "sym_name" in op.attributes}

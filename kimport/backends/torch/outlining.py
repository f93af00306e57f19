"""Move the statements of each nested model, and of each layer with several members, into a class."""

import ast
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from kimport.backends.torch import tidying
from kimport.backends.torch.code import (
    LOOP_STATE,
    MEMBER,
    VARIABLE,
    Block,
    Member,
    Statement,
    Variable,
    call,
    parse,
    placeholders,
    reads,
    writes,
)
from kimport.backends.torch.identifiers import attribute_name, class_name
from kimport.backends.torch.naming import name_variables
from kimport.backends.torch.writer import Writer
from kimport.backends.unique_names import Names
from kimport.graph import Scope


class Outliner:
    def __init__(self, out: Writer) -> None:
        self.variables, self.members = out.variables, out.members
        self.returned = out.returned
        self.statements = tidying.drop_unused(out.statements, itertools.chain(*out.returned.values()))
        self.uses = Counter(name for statement in self.statements for name in reads(statement.tree))
        self.blocks: dict[tuple[str, ...], str] = {}
        self.attributes: dict[Block, Names] = {}

    def root(self, parameters: Mapping[str, str], optional: int) -> Block:
        """`parameters` has a note on each; the last `optional` of them default to None."""
        block = Block("model", "")
        names, lines = self._function(block, [*parameters], self._fold(self.statements, 0), 0)
        required = len(names) - optional
        signature = ", ".join([*names[:required], *(f"{name}=None" for name in names[required:])])
        notes = [f"# {name}: {note}" for name, note in zip(names, parameters.values(), strict=True)]
        block.methods[signature, *notes, *lines] = "forward"
        return block

    def _fold(self, statements: Sequence[Statement], depth: int) -> list[Statement]:
        folded: list[Statement] = []
        for frames, group in itertools.groupby(statements, lambda s: s.scope[depth : depth + 1]):
            run = list(group)
            run = self._fold(run, depth + 1) if frames else run
            members = self._members_in(run)
            if frames and (frames[0].is_model or (frames[0].name and len(members) > 1)):
                run = self._outline(run, run[0].scope[: depth + 1])
                members = self._members_in(run)
            if frames and frames[0].name and members:
                is_bare = "" in members[0].stored
                members[0].name = f"{frames[0].name}_{members[0].role}" if is_bare else frames[0].name
            folded += run
        return folded

    def _members_in(self, statements: Sequence[Statement]) -> list[Member]:
        names = (name.id for statement in statements for name in placeholders(statement.tree, MEMBER))
        return [self.members[name] for name in dict.fromkeys(names)]

    def _outline(self, run: Sequence[Statement], scope: Scope) -> list[Statement]:
        before, inside, after = self._split_off_layout(run)
        if not inside:
            return list(run)
        made = dict.fromkeys(name for statement in inside for name in writes(statement.tree))
        used = Counter(name for statement in inside for name in reads(statement.tree))
        parameters = sorted(
            (name for name in used if name not in made), key=lambda name: bool(self.variables[name].hint)
        )
        needed = [name for name in made if self.uses[name] > used[name]]
        declared = [name for name in self.returned.get(scope, ()) if name in made]
        returned = [*dict.fromkeys([*declared, *needed])]
        results = ", ".join(returned)
        self.uses.subtract(used)
        self.uses.update(parameters)

        placeholder, block = self._block(scope)
        body = [*inside, Statement(parse(f"return {results}"), scope)]
        names, lines = self._function(block, parameters, body, len(scope))
        for name in returned:
            if self.variables[name].hint == LOOP_STATE:  # to the caller it is the layer's result
                self.variables[name] = Variable()
        # Two calls of a shared model differ where, say, only one of them has a mask.
        key = (", ".join(names), *lines)
        method = block.methods[key] = block.methods.get(key) or self.attributes[block].claim("forward")
        source = call(placeholder if method == "forward" else f"{placeholder}.{method}", *parameters)
        targets = ", ".join(name if name in needed else "_" for name in returned)
        return [*before, Statement(parse(f"{targets} = {source}"), scope), *after]

    def _split_off_layout(self, run: Sequence[Statement]) -> tuple[list[Statement], ...]:
        """A change of layout on the way in or out is the caller's: the class is channels-first too."""
        made = {name for statement in run for name in writes(statement.tree)}
        used = {name for statement in run for name in reads(statement.tree)}
        parts: tuple[list[Statement], ...] = ([], [], [])
        before, inside, after = parts
        for statement in run:
            can_move = statement.is_layout and not self._members_in([statement])
            if can_move and made.isdisjoint(reads(statement.tree)):
                before.append(statement)
            elif can_move and used.isdisjoint(writes(statement.tree)):
                after.append(statement)
            else:
                inside.append(statement)
        return parts

    def _block(self, scope: Scope) -> tuple[str, Block]:
        path, frame = tuple(frame.name for frame in scope), scope[-1]
        placeholder = self.blocks.setdefault(path, f"{MEMBER}{len(self.members)}")
        title = next(name for name in (*reversed(path), "nested") if name) if frame.is_model else frame.kind
        block = self.members.setdefault(
            placeholder, Block("model", "", class_name=class_name(title), is_model=frame.is_model)
        )
        assert isinstance(block, Block)
        return placeholder, block

    def _function(
        self, block: Block, parameters: Sequence[str], body: Sequence[Statement], depth: int
    ) -> tuple[list[str], list[str]]:
        """The names of the parameters, and the lines of the body."""
        attributes = self.attributes.setdefault(block, Names())
        body = tidying.by_branch(body, depth) if block.is_model else body
        for member in self._members_in(body):
            if member not in block.members:
                block.members[member] = attributes.claim(attribute_name(member.name or member.role))
        body = tidying.merge_expressions(body, depth)
        names = name_variables(parameters, body, self.variables, self.members, depth)
        for statement in body:
            for name in placeholders(statement.tree, VARIABLE):
                name.id = names[name.id]
            for name in placeholders(statement.tree, MEMBER):
                name.id = f"self.{block.members[self.members[name.id]]}"
        lines = [line for statement in body for line in ast.unparse(statement.tree).split("\n")]
        return [names[name] for name in parameters], lines

"""Rolls up Python loops that carry a state from frame to frame, as Mamba's and a GRU cell's do.

Capture unrolls such a loop. A node belongs to the *turn* of the latest position that it depends on,
and a node that the next turn reads is a state. If every turn repeats the third, that turn becomes
the body of a `Loop`. The first turn gives the initial states.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from wingspan.streaming.compiler.network import (
    Array,
    Input,
    Network,
    Node,
    constant,
    in_order,
    label,
)
from wingspan.streaming.compiler.rewrites.loops import Digests
from wingspan.streaming.compiler.rules.layout import (
    Concat,
    Slice,
    cut,
    move,
    reshape,
    time_on,
)
from wingspan.streaming.compiler.rules.scan import Loop, Scan
from wingspan.streaming.compiler.tracking import Tracker

_TEMPLATE = 2
"""The first turn that is sure to be like the rest, in what it does and in what it reads."""


@dataclass
class _Unrolled:
    """The nodes of one loop. Those that do the same in different turns have the same *role*."""

    turns: dict[Node, int] = field(default_factory=dict)
    roles: dict[Node, int] = field(default_factory=dict)
    players: dict[tuple[int, int], Node] = field(default_factory=dict)
    """The node for each role and turn."""
    picks: set[Node] = field(default_factory=set)
    """The nodes that take one position of a sequence."""

    def peer(self, node: Node, turn: int) -> Node | None:
        return self.players.get((self.roles[node], turn))


def roll(network: Network) -> Network | None:
    """The network with one more loop rolled up, or None if there is none."""
    digest = Digests()
    for turns, picks in _loops(network):
        loop = _with_roles(turns, picks, digest)
        if rolled := _Roller(network, loop, digest).rolled():
            return rolled
    return None


def _loops(network: Network) -> list[tuple[dict[Node, int], set[Node]]]:
    """The turn of each node, in groups that are connected, and the picks among them."""
    time, turns, picks = Tracker(network.time), dict[Node, int](), set[Node]()
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in network.nodes:
        op, variables = node.op, [item for item in node.inputs if item.array is None]
        found = [turns[item] for item in variables if item in turns]
        if found and len(found) == len(variables) and max(found) - min(found) <= 1:
            turns[node], leaders[node] = max(found), node
            for item in variables:
                leaders[leader(item)] = leader(node)
        elif isinstance(op, Slice) and len(op.places) == 1 and time_on(op.axis, time(node)):
            turns[node], leaders[node] = op.places.start, node
            picks.add(node)
    groups: dict[Node, dict[Node, int]] = defaultdict(dict)
    for node, turn in turns.items():
        groups[leader(node)][node] = turn
    return [(group, picks) for group in groups.values() if max(group.values()) > _TEMPLATE]


def _with_roles(turns: dict[Node, int], picks: set[Node], digest: Digests) -> _Unrolled:
    loop, kinds = _Unrolled(turns, picks=picks), dict[Hashable, int]()
    kind_of: dict[Node, int] = {}
    for node, turn in turns.items():
        key: Hashable = node.inputs[0]
        if node not in picks:
            inputs = (
                digest(item.array) if item not in turns
                else kind_of[item] if turns[item] == turn
                else item.shape
                for item in node.inputs
            )  # fmt: skip
            key = (digest(node.op), node.shape, node.dtype, *inputs)
        kind_of[node] = kinds.setdefault(key, len(kinds))
    # Nodes of one kind may still read different states. The order of the calls tells them apart.
    seen: dict[tuple[int, int], int] = defaultdict(int)
    for node in sorted(turns, key=lambda node: node.origin.order if node.origin else 0):
        kind = kind_of[node]
        loop.roles[node] = kinds.setdefault(("role", kind, seen[kind, turns[node]]), len(kinds))
        seen[kind, turns[node]] += 1
        loop.players[loop.roles[node], turns[node]] = node
    return loop


class _Roller:
    def __init__(self, network: Network, loop: _Unrolled, digest: Digests) -> None:
        self._network, self._loop, self._digest = network, loop, digest
        self._length = max(loop.turns.values()) + 1

    def rolled(self) -> Network | None:
        loop = self._loop
        stacks = [node for node in self._network.nodes if self._is_stack(node)]
        ends = self._ends(stacks)
        results = list(dict.fromkeys(
            [*(node.inputs[_TEMPLATE] for node in stacks), *ends.values()]
        ))  # fmt: skip
        body, states = self._body(results)
        # The last turn need not make the next states.
        shown = set(in_order(results, {*states, *loop.picks})) | loop.picks
        turns = {node: self._length if node in shown else self._length - 1 for node in body}
        if not (results and states and all(map(self._repeats, turns, turns.values()))):
            return None
        picks = [node for node in body if node in loop.picks]
        following = [loop.peer(state, _TEMPLATE) for state in states]
        template = [*filter(None, following), *results]
        firsts = self._first_turn(body, states, results, stacks)
        # A first turn that differs from the others may read sequences that they do not.
        own = {loop.peer(pick, 0) for pick in picks}
        early = (
            item for node in in_order(filter(None, firsts), loop.picks) for item in node.inputs
        )
        picks += dict.fromkeys(
            n for n in (*early, *firsts) if n and _is_first(n, loop) and n not in own
        )
        made = self._as_loop(picks, states, template, firsts)
        if not made or any(pick.inputs[0].shape[_axis(pick)] < self._length for pick in picks):
            return None
        sequences = tuple(
            cut(move(pick.inputs[0], _axis(pick), 0), 0, 0, self._length) for pick in picks
        )
        scans = {
            node: Node(Scan(made, index), sequences, (self._length, *node.shape), node.dtype)
            for index, node in enumerate(results)
        }
        for node, scan in scans.items():
            label(scan, node.origin and replace(node.origin, operation="loop"))
        new = {end: reshape(cut(scans[node], 0, -1, None), end.shape) for end, node in ends.items()}
        for stack in stacks:
            new[stack] = reshape(move(scans[stack.inputs[_TEMPLATE]], 0, _axis(stack)), stack.shape)

        def rule(node: Node, old: Node, readers: Mapping[Node, int]) -> Node | None:
            return new.get(old)

        return self._network.rewrite(rule)

    def _is_stack(self, node: Node) -> bool:
        """Whether the node joins the result of one role from every turn."""
        loop, parts = self._loop, node.inputs
        if not isinstance(node.op, Concat) or len(parts) != self._length:
            return False
        if [loop.turns.get(part) for part in parts[1:]] != list(range(1, self._length)):
            return False
        return (
            len({loop.roles[part] for part in parts[1:]}) == 1 and parts[0].shape == parts[1].shape
        )

    def _ends(self, stacks: list[Node]) -> dict[Node, Node]:
        """The last turn's nodes that are read after the loop, with their peers in the template."""
        loop, last = self._loop, self._length - 1

        def is_inside(node: Node) -> bool:
            return node in loop.turns and loop.peer(node, _TEMPLATE) is not None

        readers = [n for n in self._network.nodes if not is_inside(n) and n not in stacks]
        read = [*self._network.outputs, *(item for node in readers for item in node.inputs)]
        peers = {n: loop.peer(n, _TEMPLATE) for n in read if loop.turns.get(n) == last}
        return {node: peer for node, peer in peers.items() if peer and node not in loop.picks}

    def _body(self, results: list[Node]) -> tuple[list[Node], list[Node]]:
        """The template's nodes that the results need, and the states that those read."""
        loop, body, states, pending = self._loop, dict[Node, None](), dict[Node, None](), [*results]
        while pending:
            node = pending.pop()
            if loop.turns.get(node) == _TEMPLATE and node not in body:
                body[node] = None
                pending += [] if node in loop.picks else node.inputs
            elif loop.turns.get(node) == _TEMPLATE - 1 and node not in states:
                if not (following := loop.peer(node, _TEMPLATE)):
                    return [], []
                states[node] = None
                pending.append(following)
        return list(body), list(states)

    def _repeats(self, node: Node, turns: int) -> bool:
        """Whether each turn from the second to the last of `turns` wires this node alike."""
        loop = self._loop
        for turn in range(1, turns):
            peer = loop.peer(node, turn)
            if peer is None and turn == 1:
                return False
            # A node that a late turn lacks is one that nothing reads.
            if peer and turn > 1 and node not in loop.picks:
                pairs = zip(node.inputs, peer.inputs, strict=True)
                if any(loop.roles.get(ours) != loop.roles.get(theirs) for ours, theirs in pairs):
                    return False
        return True

    def _first_turn(
        self, body: list[Node], states: list[Node], results: list[Node], stacks: list[Node]
    ) -> list[Node | None]:
        """What the first turn gives for each state and result, where that is ever read."""
        given: dict[Node, Node] = {stack.inputs[_TEMPLATE]: stack.inputs[0] for stack in stacks}
        for node in body:
            second = self._loop.peer(node, 1)
            assert second
            for ours, theirs in zip(node.inputs, second.inputs, strict=True):
                if ours in states and given.setdefault(ours, theirs) is not theirs:
                    return []
        for state in states:
            given.setdefault(self._loop.peer(state, _TEMPLATE) or state, given[state])
        return [given.get(node) for node in (*states, *results)]

    def _as_loop(
        self, picks: list[Node], states: list[Node], template: list[Node], firsts: list[Node | None]
    ) -> Loop | None:
        if not firsts:
            return None
        body, initial = _extract(picks, states, template), dict[Node, Array]()
        pairs = [(ours, theirs) for ours, theirs in zip(template, firsts, strict=True) if theirs]
        if self._match(pairs, states, initial) and len(initial) == len(states):
            return Loop(body, tuple(initial[state][None] for state in states))
        own = [
            pick if _is_first(pick, self._loop) else self._loop.peer(pick, 0) or pick
            for pick in picks
        ]
        outputs = [
            theirs or constant(np.zeros(ours.shape, ours.dtype))
            for ours, theirs in zip(template, firsts, strict=True)
        ]
        alike = all(a.shape == b.shape for a, b in zip(template, outputs, strict=True))
        if not alike or any(isinstance(node.op, Input) for node in in_order(outputs, own)):
            return None
        blank = tuple(np.zeros((1, *state.shape), state.dtype) for state in states)
        return Loop(body, blank, _extract(own, [], outputs))

    def _match(
        self, pairs: list[tuple[Node, Node]], states: list[Node], initial: dict[Node, Array]
    ) -> bool:
        """Whether the first turn is the template with constants for states, which are noted."""
        loop, seen = self._loop, set()
        while pairs:
            ours, theirs = pair = pairs.pop()
            if pair in seen:
                continue
            seen.add(pair)
            if ours in states and theirs.array is not None and theirs.rank <= ours.rank:
                value = np.broadcast_to(theirs.array, ours.shape).astype(ours.dtype)
                same = np.array_equal(initial.setdefault(ours, value), value)
            elif ours in loop.picks:
                same = theirs in loop.picks and ours.inputs == theirs.inputs
            else:
                same = ours not in states and self._digest(ours.op) == self._digest(theirs.op)
                same &= ours.shape == theirs.shape and len(ours.inputs) == len(theirs.inputs)
                pairs += zip(ours.inputs, theirs.inputs, strict=False)
            if not same:
                return False
        return True


def _is_first(node: Node, loop: _Unrolled) -> bool:
    """Whether the node picks position 0 of a sequence."""
    return node in loop.picks and isinstance(node.op, Slice) and node.op.places.start == 0


def _axis(node: Node) -> int:
    assert isinstance(node.op, Slice | Concat)
    return node.op.axis


def _extract(picks: list[Node], states: list[Node], outputs: list[Node]) -> Network:
    """A turn as a network of its own, whose inputs and outputs have time on a first axis."""
    shapes = [(1, *np.delete(pick.shape, _axis(pick)).tolist()) for pick in picks]
    shapes += [(1, *state.shape) for state in states]
    given = [*picks, *states]
    sources = [Node(Input(), (), shape, x.dtype) for x, shape in zip(given, shapes, strict=True)]
    new = {node: reshape(source, node.shape) for node, source in zip(given, sources, strict=True)}
    for node in in_order(outputs, new):
        new[node] = replace(node, inputs=tuple(new[item] for item in node.inputs))
    return Network(tuple(sources), tuple(reshape(new[x], (1, *x.shape)) for x in outputs))

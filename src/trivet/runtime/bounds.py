"""Bounds the sizes that depend on data, by walking a table with a range in each register."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trivet.runtime.table import ARITHMETIC, LARGEST_SIZE, LAUNCH_HEADER, Opcode

_WORDS: dict[int, int] = {
    Opcode.RESERVE: 3,
    Opcode.SWAP: 3,
    Opcode.READ_SIZE: 3,
    Opcode.JUMP_UNLESS: 3,
    Opcode.JUMP: 2,
    Opcode.HOST: 2,
    Opcode.TALLY: 5,
}

Range = tuple[int, int]
Ranges = dict[int, Range]
"""For the registers that steps have set so far, the least and the most that each may hold."""


class Bounds:
    """The most that any run can come to, given its registers once the table's first part has run.

    Both ways of each branch are taken. What a loop changes has no bound but its guards.
    """

    def __init__(self, table: Sequence[int], start: int, registers: Sequence[int]) -> None:
        self._registers = registers
        self.segments: dict[int, int] = {}
        """The most bytes that each segment is asked for."""
        self._ranges: Ranges = {}
        self._walk(dict(_instructions(table, start)), start)

    def most(self, register: int) -> int:
        """What a register may hold at the end."""
        return max(self._range(register)[1], 0)

    def _range(self, register: int) -> Range:
        return self._ranges.get(register) or (self._registers[register],) * 2

    def _walk(self, code: dict[int, Sequence[int]], position: int) -> None:
        skipped: dict[int, Ranges] = {}  # by where a jump ahead lands
        tested: dict[int, Ranges] = {}  # by where a flag was tested, as it is at the head of a loop
        while True:
            if position in skipped:
                self._ranges = _joined(self._ranges, skipped.pop(position))
            if position not in code:
                return
            words = code[position]
            following, target = position + len(words), words[-1]
            if words[0] == Opcode.JUMP_UNLESS:
                tested[position] = self._ranges.copy()
                skipped[target] = _joined(self._ranges, skipped.get(target, {}))
            elif words[0] != Opcode.JUMP:
                self._follow(words)
            elif target > position:
                skipped[target], self._ranges = _joined(self._ranges, skipped.get(target, {})), {}
            elif (wider := _widened(tested[target], self._ranges)) != tested[target]:
                self._ranges, following = wider, target
            position = following

    def _follow(self, words: Sequence[int]) -> None:
        ranges, segments = self._ranges, self.segments
        match words:
            case [Opcode.REMAINDER, result, a, b] if a in ranges or b in ranges:
                ranges[result] = 0, max(self._range(b)[1], 1) - 1
            case [opcode, result, a, b] if opcode in ARITHMETIC:
                ends = [ARITHMETIC[opcode](x, y) for x in self._range(a) for y in self._range(b)]
                ranges[result] = max(min(ends), -LARGEST_SIZE), min(max(ends), LARGEST_SIZE)
            case [Opcode.REQUIRE, _, a, b]:
                (low, high), (least, most) = self._range(a), self._range(b)
                if low <= most:
                    ranges[a], ranges[b] = (low, min(high, most)), (max(low, least), most)
            case [Opcode.READ_SIZE, result, _]:
                ranges[result] = -LARGEST_SIZE, LARGEST_SIZE
            case [Opcode.RESERVE, segment, size]:
                segments[segment] = max(segments.get(segment, 0), self.most(size))
            case [Opcode.SWAP, a, b]:
                segments[a] = segments[b] = max(segments.get(a, 0), segments.get(b, 0))


def _instructions(table: Sequence[int], position: int) -> Iterator[tuple[int, Sequence[int]]]:
    """The position and the words of each instruction from `position` to the RETURN."""
    while (opcode := table[position]) != Opcode.RETURN:
        if opcode == Opcode.LAUNCH:
            length = LAUNCH_HEADER + table[position + LAUNCH_HEADER - 1]
        else:
            length = _WORDS.get(opcode, 4)
        yield position, table[position : position + length]
        position += length


def _joined(a: Ranges, b: Ranges) -> Ranges:
    both = {r: (min(a[r][0], b[r][0]), max(a[r][1], b[r][1])) for r in a.keys() & b.keys()}
    return a | b | both


def _widened(before: Ranges, after: Ranges) -> Ranges:
    """A bound that one turn of a loop moves may move for ever."""
    wider = after | before
    for register in before.keys() & after.keys():
        (low, high), (least, most) = before[register], after[register]
        wider[register] = (
            low if least >= low else -LARGEST_SIZE,
            high if most <= high else LARGEST_SIZE,
        )
    return wider

"""How many bytes of its inputs a thread can have in flight, by its kernel's SASS."""

import re

_WIDTHS = {"128": 16, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}
_LINE = re.compile(
    r"^(?P<label>\.L_\w+):"
    r"|/\*\w+\*/\s+(?P<guard>@!?U?P\w+ )?(?P<opcode>[\w.]+)(?P<operands>[^;]*);",
    re.MULTILINE,
)

Load = tuple[range, int]  # The registers that it fills, and its bytes.


def access_bytes(opcode: str) -> int:
    return next((_WIDTHS[word] for word in opcode.split(".") if word in _WIDTHS), 4)


def _total(loads: list[Load]) -> int:
    return sum(size for _, size in loads)


def bytes_in_flight(sass: str) -> int:
    """The most on a path that takes no backward branch.

    A warp stalls at the first instruction that names a register which a load has yet to fill. That
    load, and those before it, are then taken to have arrived. Only loads by the read-only path
    count, which leaves out sizes and tables that a kernel reads once.
    """
    most = 0
    pending: list[Load] = []
    at_label: dict[str, list[Load]] = {}
    for line in _LINE.finditer(sass):
        if line["label"]:
            pending = max(pending, at_label.pop(line["label"], []), key=_total)
            continue
        opcode = line["opcode"]
        named = [int(number) for number in re.findall(r"\bR(\d+)", line["operands"])]
        awaited = [at for at, (filled, _) in enumerate(pending) if any(r in filled for r in named)]
        pending = pending[max(awaited, default=-1) + 1 :]
        if opcode.startswith("LDG") and opcode.endswith(".CONSTANT"):
            size = access_bytes(opcode)
            pending = [*pending, (range(named[0], named[0] + max(size // 4, 1)), size)]
            most = max(most, _total(pending))
        if opcode.startswith("BRA") and (target := re.search(r"\.L_\w+", line["operands"])):
            at_label[target[0]] = max(pending, at_label.get(target[0], []), key=_total)
        is_conditional = line["guard"] or re.search(r"\bU?P\d|\bUR\d", line["operands"])
        if opcode.startswith(("BRA", "EXIT", "RET")) and not is_conditional:
            pending = []
    return most

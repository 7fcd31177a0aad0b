"""One warp's request, laid over sectors or over banks."""

import functools
from collections.abc import Iterator

from warplab.perf.requests import BANKS, SECTOR_BYTES
from warplab.runtime.tracing.requests import BANK_BYTES, Request, trace_requests
from warplab.views.pictures.canvas import AMBER, BLUE, EMPTY, INK, MUTED, RED, Canvas, shortened, tint
from warplab.views.pictures.picture import NoSuchPicture, Picture
from warplab.views.pictures.subject import BlockIndex, Subject
from warplab.views.wording import count_of

_USED, _CONFLICT = tint(BLUE, 0.42), (tint(RED, 0.3), tint(RED, 0.5))
_WASTED = tint(AMBER, 0.12), tint(AMBER, 0.5)
_BYTE = 6


def _who(lanes: list[int]) -> str:
    return str(lanes[0]) if len(lanes) == 1 else f"×{len(lanes)}"


def _listed(lanes: list[int]) -> str:
    if len(lanes) > 2 and lanes == list(range(lanes[0], lanes[-1] + 1)):
        return f"lanes {lanes[0]} to {lanes[-1]}"
    return f"lane{'s' * (len(lanes) > 1)} {', '.join(map(str, lanes))}"


def _quote_line(canvas: Canvas, request: Request) -> None:
    canvas.text(0, 8, f"line {request.line}" if request.line else "", 11, MUTED)
    canvas.text(66, 8, shortened(request.source, (canvas.room - 66) * 4 // 31), 12, face="code")


def _in_sector(request: Request, sector: int) -> dict[int, list[int]]:
    return {at: lanes for at, lanes in sorted(request.lanes_by_address.items()) if at // SECTOR_BYTES == sector}


def _sectors_as_text(request: Request) -> Iterator[str]:
    for inside in (_in_sector(request, sector) for sector in request.sectors):
        first, users = request.element(min(inside)) or "", sorted(lane for lanes in inside.values() for lane in lanes)
        yield f"  sector with {first}: {len(inside) * request.width} of 32 bytes used, by {_listed(users)}"


def _over_sectors(request: Request, room: int) -> bytes:
    canvas, sectors = Canvas(room), request.sectors
    _quote_line(canvas, request)
    width, top = SECTOR_BYTES * _BYTE, 0
    for position, sector in enumerate(sectors):
        row, column = divmod(position, room // (width + 24))
        left, top, inside = column * (width + 24), 46 + row * 48, _in_sector(request, sector)
        canvas.box(left, top, width, 22, *_WASTED)
        for address, lanes in inside.items():
            x = left + address % SECTOR_BYTES * _BYTE
            canvas.box(x, top, request.width * _BYTE, 22, _USED)
            canvas.frame(x - 0.5, top, request.width * _BYTE + 1, 22, tint(BLUE, 0.75), 0.5)
            canvas.label(x, top, request.width * _BYTE + 2, 22, _who(lanes))
        canvas.frame(left - 1, top - 1, width + 2, 24, MUTED)
        first = request.element(min(inside)) or ""
        canvas.text(left, top - 10, shortened(first + (" …" if len(inside) > 1 else ""), 32), 10, MUTED, face="code")
        if position + 1 < len(sectors) and sectors[position + 1] > sector + 1:
            canvas.text(left + width + 12, top + 11, "⋯", 12, MUTED, "m")
    entries: list[tuple[str, str | None, str]] = [(_USED, None, "bytes that a lane asked for")]
    if request.useful_bytes < SECTOR_BYTES * len(sectors):
        entries.append((*_WASTED, "bytes that are moved with them, unasked"))
    canvas.legend(top + 38, entries)
    return canvas.png()


def _banks_as_text(request: Request) -> Iterator[str]:
    for row, wavefront in enumerate((wavefront for group in request.passes for wavefront in group), 1):
        yield f"  wavefront {row}: {_listed(sorted(lane for lanes in wavefront.values() for lane in lanes))}"


def _bank(address: int) -> int:
    return address // BANK_BYTES % BANKS


def _over_banks(request: Request, room: int) -> bytes:
    """With little room, the second half of the banks goes below the first."""
    canvas, left, top, width = Canvas(room), 84, 46, 24.5
    _quote_line(canvas, request)
    across, width = (BANKS, width) if left + BANKS * width <= room else (BANKS // 2, (room - left) / (BANKS // 2))
    wavefronts = [(wavefront, turn > 0) for group in request.passes for turn, wavefront in enumerate(group)]
    height, banks = 22 if len(wavefronts) <= 8 else 14, max(1, request.width // BANK_BYTES)
    for first in range(0, BANKS, across):
        canvas.text(left - 8, top - 10, "bank", 10, MUTED, "r")
        for column in range(across):
            canvas.text(left + (column + 0.5) * width, top - 10, str(first + column), 10, MUTED, "m")
        used = (
            row for row, (lanes, _) in enumerate(wavefronts) for at in lanes if _bank(at) // across == first // across
        )
        shown = wavefronts[: max(used, default=0) + 1]
        for row, (wavefront, extra) in enumerate(shown):
            y = top + row * height
            canvas.text(left - 8, y + height / 2, f"wavefront {row + 1}", 10, MUTED, "r")
            for column in range(across):
                canvas.box(left + column * width, y, width - 1, height - 1, EMPTY)
            for address, lanes in wavefront.items():
                if 0 <= (column := _bank(address) - first) < across:
                    x = left + column * width
                    canvas.box(x, y, banks * width - 1, height - 1, *(_CONFLICT if extra else (_USED, None)))
                    canvas.label(x - 1, y, banks * width + 1, height - 1, _who(lanes), INK)
        top += len(shown) * height + 28
    entries: list[tuple[str, str | None, str]] = [(_USED, None, "served at once")]
    if request.cost > request.least_cost:
        entries.append((*_CONFLICT, "had to wait for its bank: a conflict"))
    canvas.legend(top - 16, entries, left)
    return canvas.png()


def _is_on(request: Request, line: int | str | None) -> bool:
    if isinstance(line, str):
        return "".join(line.split()) in "".join(request.source.split())
    return line in (None, request.line)


def _choose(requests: list[Request], line: int | str | None, array: str | None, who: str) -> Request:
    if not requests:
        raise NoSuchPicture(f"In {who}, no lane reaches global or shared memory. Try another `block` or `warp`.")
    if array is None and isinstance(line, str) and any(item.array.name == line for item in requests):
        line, array = None, line
    fitting = [item for item in requests if _is_on(item, line) and array in (None, item.array.name)]
    if not fitting:
        names: dict[tuple[int, str], dict[str, None]] = {}
        for item in requests:
            names.setdefault((item.line or 0, item.source), {})[item.array.name] = None
        listed = [f"  line {at}  ({', '.join(sorted(arrays))})  {text}" for (at, text), arrays in sorted(names.items())]
        wanted = f" to {array!r}" * (array is not None) + f" that matches {line!r}" * isinstance(line, str)
        wanted += f" on line {line!r}" * (not isinstance(line, str | None))
        raise NoSuchPicture("\n".join([f"There is no request{wanted} in {who}. It has these:", *listed]))
    return max(fitting, key=lambda item: (item.cost / item.least_cost, item.cost, len(item.addresses)))


def request(subject: Subject, line: int | str | None, array: str | None, block: BlockIndex, warp: int) -> Picture:
    if not isinstance(array, str | None):
        raise NoSuchPicture('Give `array` as the name that the kernel has for it, such as "out".')
    number, warp = subject.block_number(block), subject.warp_number(warp)
    who = f"warp {warp} of {subject.block_name(number)} of {subject.kernel}"
    chosen = _choose(trace_requests(subject.rerun(number), warp), line, array, who)
    cost = count_of(chosen.cost, "wavefront" if chosen.array.shared else "sector")
    verdict = "the fewest possible" if chosen.cost == chosen.least_cost else f"where {chosen.least_cost} would do"
    title = f"{who.capitalize()[0]}{who[1:]} {chosen.verb} `{chosen.array.name}`: {cost}, {verdict}"
    if chosen.array.shared:
        draw, rows = functools.partial(_over_banks, chosen), _banks_as_text(chosen)
        caption = (
            "Shared memory has 32 banks, the columns, and consecutive 4-byte words lie in consecutive banks. "
            "A bank serves one word in each wavefront, so lanes that want different words of one bank take turns: "
            "each row is one turn. A number is a lane; ×4 is four lanes that share a word."
        )
    else:
        draw, rows = functools.partial(_over_sectors, chosen), _sectors_as_text(chosen)
        caption = (
            "Global memory moves in sectors of 32 bytes. Each box is a sector that this one request touches, under the "
            "name of the first element wanted from it; ⋯ is memory skipped. A number is a lane; ×4 is four lanes that "
            f"want the same bytes. Here {chosen.useful_bytes:,} of the {chosen.cost * SECTOR_BYTES:,} bytes are wanted."
        )
    return Picture(title, draw, caption, "\n".join([f"line {chosen.line}  {chosen.source}", *rows]), subject.notes)

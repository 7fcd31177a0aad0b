"""What the GPU makes of every form of each instruction, bit for bit."""

from collections.abc import Iterator, Sequence

import numpy as np

from evidence import forms, gpu_turns, harness, operands
from evidence.files import Row
from warplab.driver.real.card import required_card
from warplab.exercises.plans.bench import Job
from warplab.gpu.loading.program import NEWEST_TARGET

_FORMS_PER_KERNEL = 64
_SLOWEST = ("cvt", "set")


def items() -> list[str]:
    return sorted(forms.names(), key=lambda name: name not in _SLOWEST)


def _signature(form: str) -> str:
    return " ".join(f"{slot.role}{slot.type.name}" for slot in harness.operands_of(form))


def jobs_of(row: Row, chosen: Sequence[str]) -> Iterator[tuple[Sequence[str], Job]]:
    """From the row alone, so that it can be tried again whatever has become of the forms and the seeds."""
    for start in range(0, len(chosen), _FORMS_PER_KERNEL):
        batch = chosen[start : start + _FORMS_PER_KERNEL]
        tables = [operands_in(row, form) for form in batch]
        yield batch, harness.job_for(batch, tables, row["rows"], row["target"])


def operands_in(row: Row, form: str) -> np.ndarray:
    table = np.zeros((len(columns := row["operands"][_signature(form)]), row["rows"], harness.CELL_BYTES), np.uint8)
    for cells, text in zip(table, columns, strict=True):
        values = column_from(text, row["rows"])
        cells[:, : values.shape[1]] = values
    return table


def column_from(text: str, rows: int) -> np.ndarray:
    """Bytes, by row."""
    return np.frombuffer(bytes.fromhex(text), np.uint8).reshape(rows, -1)


def gather(name: str) -> Row:
    target = min(required_card().target, NEWEST_TARGET)
    row: Row = {"target": target, "rows": operands.ROWS, "operands": {}, "results": {}}
    for form in (chosen := forms.forms_of(name, target)):
        slots = tuple(harness.operands_of(form))
        columns = zip(slots, operands.table_for(slots), strict=True)
        row["operands"][_signature(form)] = [cells[:, : slot.size].tobytes().hex() for slot, cells in columns]
    for batch, job in jobs_of(row, chosen):
        for form, results in zip(batch, harness.results_by_form(batch, gpu_turns.run(job)[1]), strict=True):
            row["results"][form] = [values.tobytes().hex() for values in results]
    return row

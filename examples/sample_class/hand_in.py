"""Plays four students: `hand_in.py RELEASED_NOTEBOOK FOLDER` writes FOLDER/STUDENT/*.ipynb."""

import sys
from pathlib import Path

import nbformat


def answers() -> dict[str, str | None]:
    naive, tiled = (Path(__file__).with_name(name).read_text() for name in ("naive.py", "tiled.py"))
    before, _, after = tiled.rpartition("        cuda.syncthreads()\n")
    return {"blank": None, "racy": before + after, "naive": naive, "tiled": tiled}


def hand_in(released: Path, folder: Path) -> None:
    for student, answer in answers().items():
        notebook = nbformat.read(released, as_version=4)
        for cell in notebook.cells:
            if cell.id == "matmul_answer" and answer:
                cell.source = answer
        (folder / student).mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, folder / student / released.name)


if __name__ == "__main__":
    hand_in(Path(sys.argv[1]), Path(sys.argv[2]))

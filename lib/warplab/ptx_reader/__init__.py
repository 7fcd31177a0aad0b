"""PTX text to a linked program. Nothing here knows how a program is executed."""

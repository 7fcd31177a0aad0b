"""Gathers what a real GPU says of the engine, the findings and the time model. See docs/evidence.md."""

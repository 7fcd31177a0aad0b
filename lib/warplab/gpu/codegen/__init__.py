"""Turns the formula of one instruction into machine code for 32 lanes."""

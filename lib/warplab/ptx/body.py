"""Reads the body of one function."""

import itertools
from dataclasses import replace

from warplab.ptx.declarations import SPACES, read_offset, read_type, read_variables
from warplab.ptx.errors import PtxError, UnsupportedPtx
from warplab.ptx.literals import read_integer, read_number
from warplab.ptx.scopes import Scope
from warplab.ptx.syntax import (
    Address,
    Function,
    Instruction,
    Label,
    Negated,
    Number,
    Operand,
    Register,
    SourceLine,
    Statement,
    Symbol,
    Variable,
    Vector,
)
from warplab.ptx.tokens import Tokens

_MAX_NESTING = 64
_CLOSERS = {"{": "}", "(": ")"}


class BodyReader:
    """Gives every register, label and variable a name that no other function or scope shares."""

    def __init__(self, tokens: Tokens, prefix: str) -> None:
        self._tokens = tokens
        self._suffixes = (f"@{prefix}.{number}" for number in itertools.count())
        self._scope = Scope(next(self._suffixes))
        self._origin: tuple[SourceLine, ...] = ()
        self._origins: dict[tuple[int, ...], tuple[SourceLine, ...]] = {}

    def read_parameters(self) -> list[Variable | Register]:
        tokens, parameters = self._tokens, list[Variable | Register]()
        while tokens.accept("," if parameters else "(") and tokens.peek().text != ")":
            if tokens.accept(".reg"):
                type_ = read_type(tokens)[0]
                parameters.append(self._scope.declare_register(tokens.take("word"), type_))
            elif tokens.peek().text == ".param":
                parameters.append(self._declare(read_variables(tokens, several=False)[0]))
            else:
                raise tokens.unexpected("`.param`")
        tokens.expect(")")
        return parameters

    def read_body(self, function: Function) -> None:
        tokens, statements = self._tokens, list[tuple[Statement, Scope]]()
        tokens.expect("{")
        while True:
            token = tokens.peek()
            if tokens.accept("{"):
                self._scope = Scope(next(self._suffixes), self._scope)
                if self._scope.depth > _MAX_NESTING:
                    raise tokens.error(f"braces are nested more than {_MAX_NESTING} deep")
            elif tokens.accept("}"):
                if self._scope.parent is None:
                    break
                self._scope = self._scope.parent
            elif token.kind == "directive":
                self._read_directive(function)
            elif token.kind == "word" and tokens.peek(1).text == ":":
                statements.extend((label, self._scope) for label in self._read_label(function))
            elif not tokens.accept(";"):
                statements.append((self._read_instruction(), self._scope))
        # Labels may be used before they are declared, so symbols are resolved last.
        function.body = [_resolve(statement, scope) for statement, scope in statements]
        for name, targets in function.branch_targets.items():
            function.branch_targets[name] = tuple(Symbol(self._scope.symbol(to.name)) for to in targets)

    def _unique(self, name: str, line: int) -> str:
        unique = self._scope.declare_symbol(name)
        if unique is None:
            raise PtxError(f"`{name}` is declared twice", line)
        return unique

    def _declare(self, variable: Variable) -> Variable:
        return replace(variable, name=self._unique(variable.name, variable.line))

    def _read_label(self, function: Function) -> list[Label]:
        tokens = self._tokens
        line = tokens.peek().line
        name = self._unique(tokens.take(), line)
        tokens.expect(":")
        if tokens.accept(".branchtargets"):
            targets = [Symbol(tokens.take("word"))]
            while tokens.accept(","):
                targets.append(Symbol(tokens.take("word")))
            function.branch_targets[name] = tuple(targets)
        elif tokens.accept(".callprototype") or tokens.accept(".calltargets"):
            tokens.skip_past(";")
        else:
            return [Label(name)]
        return []

    def _read_directive(self, function: Function) -> None:
        tokens = self._tokens
        if tokens.accept(".loc"):
            self._read_location()
        elif tokens.accept(".pragma"):
            tokens.skip_past(";")
        elif tokens.accept(".reg"):
            self._read_registers()
        elif tokens.peek().text in SPACES:
            function.variables.extend(map(self._declare, read_variables(tokens)))
            tokens.expect(";")
        else:
            raise tokens.unexpected("an instruction or a declaration")

    def _read_location(self) -> None:
        """Files go by number until the module's .file directives, which come last, have been read."""
        tokens = self._tokens
        place = tuple(read_integer(tokens) for _ in range(3))
        callers: tuple[SourceLine, ...] = ()
        while tokens.accept(","):
            if tokens.accept("inlined_at"):
                call = tuple(read_integer(tokens) for _ in range(3))
                callers = self._origins.get(call, ((str(call[0]), call[1]),))
            else:
                tokens.expect("function_name")
                tokens.take()
                read_offset(tokens)
        self._origin = self._origins[place] = ((str(place[0]), place[1]), *callers[:_MAX_NESTING])

    def _read_registers(self) -> None:
        tokens = self._tokens
        type_, length, _ = read_type(tokens)
        while True:
            name = tokens.take("word")
            if length > 1:
                self._scope.declare_vector(name, type_, length)
            elif tokens.accept("<"):
                self._scope.declare_range(name, type_, read_integer(tokens))
                tokens.expect(">")
            else:
                self._scope.declare_register(name, type_)
            if not tokens.accept(","):
                break
        tokens.expect(";")

    def _read_instruction(self) -> Instruction:
        tokens = self._tokens
        line = tokens.peek().line
        guard = self._read_predicate() if tokens.accept("@") else None
        opcode, operands = tokens.take("word"), list[Operand]()
        while not tokens.accept(";"):
            if operands and not tokens.accept(","):
                raise tokens.unexpected("`,` or `;`")
            operands.append(self._read_operand(opcode))
        return Instruction(opcode, tuple(operands), line, guard, self._origin)

    def _read_predicate(self) -> Register | Negated:
        negated = self._tokens.accept("!")
        register = self._scope.register(self._tokens.peek().text)
        if not isinstance(register, Register) or register.type.kind != "predicate":
            raise self._tokens.unexpected("a predicate register")
        self._tokens.take()
        return Negated(register) if negated else register

    def _read_operand(self, opcode: str) -> Operand:
        tokens = self._tokens
        if tokens.accept("["):
            return self._read_address(opcode)
        if tokens.peek().text in _CLOSERS:
            closer, items = _CLOSERS[tokens.take()], list[Operand]()
            while not tokens.accept(closer):
                if items:
                    tokens.expect(",")
                items.append(self._read_scalar())
            first: Operand = Vector(tuple(items))
        else:
            first = self._read_scalar()
        return Vector((first, self._read_scalar())) if tokens.accept("|") else first

    def _read_scalar(self) -> Operand:
        tokens = self._tokens
        if tokens.peek().text == "!":
            return self._read_predicate()
        if tokens.peek().kind != "word":
            return read_number(tokens)
        name = tokens.take()
        if name == "WARP_SZ":
            return Number(32)
        return self._scope.register(name) or Symbol(name, read_offset(tokens))

    def _read_address(self, opcode: str) -> Address:
        tokens = self._tokens
        if tokens.peek().kind == "word":
            name = tokens.take()
            base = self._scope.register(name) or Symbol(name)
            if isinstance(base, Vector):
                raise tokens.error(f"the vector `{name}` cannot be an address")
            address = Address(base, read_offset(tokens))
        else:
            address = Address(None, read_integer(tokens))
        if tokens.peek().text == ",":  # only textures and surfaces have such operands
            raise UnsupportedPtx(f"the instruction `{opcode}`", tokens.peek().line)
        tokens.expect("]")
        return address


def _resolve(statement: Statement, scope: Scope) -> Statement:
    if isinstance(statement, Label):
        return statement
    return statement.map_operands(
        lambda item: Symbol(scope.symbol(item.name), item.offset) if isinstance(item, Symbol) else item
    )

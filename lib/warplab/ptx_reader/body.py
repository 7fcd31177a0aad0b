"""Reads the body of one function."""

import itertools
from collections import ChainMap
from dataclasses import replace

from warplab.ptx_reader.declarations import SPACES, read_type, read_variables
from warplab.ptx_reader.errors import PtxError
from warplab.ptx_reader.expressions import read_count, read_integer, read_offset
from warplab.ptx_reader.operands import read_instruction
from warplab.ptx_reader.scopes import Scope
from warplab.ptx_reader.syntax import Function, Label, Register, SourceLine, Statement, Symbol, Variable
from warplab.ptx_reader.tokens import Tokens

_MAX_NESTING = 64


class BodyReader:
    """Gives every register, label and variable a name that no other function or scope shares."""

    def __init__(self, tokens: Tokens, prefix: str, module_variables: dict[str, Variable]) -> None:
        self._tokens, self._variables = tokens, ChainMap({}, module_variables)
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
                instructions = read_instruction(tokens, self._scope, self._variables, self._origin)
                statements.extend((instruction, self._scope) for instruction in instructions)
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
        name = self._unique(variable.name, variable.line)
        self._variables[name] = variable
        return replace(variable, name=name)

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
            self._scope.declare_registers(tokens.take("word"), type_, length, read_count(tokens))
            if not tokens.accept(","):
                break
        tokens.expect(";")


def _resolve(statement: Statement, scope: Scope) -> Statement:
    if isinstance(statement, Label):
        return statement
    return statement.map_operands(
        lambda item: Symbol(scope.symbol(item.name), item.offset) if isinstance(item, Symbol) else item
    )

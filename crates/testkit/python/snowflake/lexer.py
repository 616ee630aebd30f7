"""Reads the statements that sqlglot does not: those about objects, grants and stages."""

import re
from typing import Any

TOKEN = re.compile(
    r"""(?:\s+|--[^\n]*|/\*.*?\*/)*
    ( '(?:[^'\\]+|\\.|'')*+' | "(?:[^"]|"")*" | (?:@|file://)[^\s()]+ | [\w$]+ | \S | \Z )""",
    re.S | re.X,
)
ESCAPE = re.compile(r"''|\\u([0-9a-fA-F]{4})|\\(.)", re.S)
CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "0": "\0"}


class SqlError(Exception):
    def __init__(self, code: int, state: str, message: str) -> None:
        super().__init__(message)
        self.code, self.state = code, state


def unescape(literal: str) -> str:
    def one(match: re.Match[str]) -> str:
        return chr(int(match[1], 16)) if match[1] else CONTROLS.get(match[2], match[2] or "'")

    return ESCAPE.sub(one, literal[1:-1])


def bind(sql: str, bindings: dict[str, dict[str, str]]) -> str:
    """Puts values in the place of `?`, and names in the place of `IDENTIFIER(?)`."""
    values = iter(bindings[key]["value"] for key in sorted(bindings, key=int))

    def one(match: re.Match[str]) -> str:
        if match[0].lower() == "identifier(?)":
            return next(values)
        return "'" + re.sub(r"['\\]", r"\\\g<0>", next(values)) + "'" if match[0] == "?" else match[0]

    return re.sub(r"""'(?:[^'\\]|\\.)*'|"[^"]*"|identifier\(\?\)|\?""", one, sql, flags=re.I)


class Tokens:
    def __init__(self, sql: str, fold_quoted: bool = False) -> None:
        self.sql, self.at, self.fold_quoted = sql, 0, fold_quoted

    def peek(self) -> str:
        token = TOKEN.match(self.sql, self.at)[1]
        return "" if token == ";" else token

    def next(self) -> str:
        match = TOKEN.match(self.sql, self.at)
        self.at = match.end()
        return match[1]

    def take(self, words: str) -> bool:
        """Moves past these words if they come next."""
        start = self.at
        if all(self.next().upper() == word for word in words.split()):
            return True
        self.at = start
        return False

    def choose(self, *choices: str) -> str | None:
        return next((words for words in choices if self.take(words)), None)

    def unexpected(self) -> SqlError:
        return SqlError(1003, "42000", f"SQL compilation error: syntax error, unexpected '{self.peek()}'.")

    def expect(self, words: str) -> None:
        if not self.take(words):
            raise self.unexpected()

    def end(self) -> None:
        if self.peek():
            raise self.unexpected()

    def rest(self) -> str:
        rest, self.at = self.sql[self.at :], len(self.sql)
        return rest

    def identifier(self) -> str:
        if not re.match(r'"|[A-Za-z_]', self.peek()):
            raise self.unexpected()
        token = self.next()
        name = token[1:-1].replace('""', '"') if token[0] == '"' else token.upper()
        if len(name) > 255:
            raise SqlError(1003, "42000", "SQL compilation error: identifier exceeds 255 characters.")
        return name.upper() if self.fold_quoted else name

    def name(self) -> list[str]:
        parts = [self.identifier()]
        while self.take("."):
            parts.append(self.identifier())
        return parts

    def text(self) -> str:
        """A string, or a path that needs no quotes."""
        if not self.peek().startswith(("'", "@", "file://")):
            raise self.unexpected()
        token = self.next()
        return unescape(token) if token[0] == "'" else token

    def group(self) -> str:
        """What is between a bracket and its partner."""
        self.expect("(")
        start, depth = self.at, 1
        while depth:
            if not self.peek():
                raise self.unexpected()
            depth += {"(": 1, ")": -1}.get(self.next(), 0)
        return self.sql[start : self.at - 1]

    def options(self) -> dict[str, Any]:
        """`NAME = value` pairs, up to `AS` or the end."""
        options: dict[str, Any] = {}
        while self.peek() and self.peek().upper() != "AS":
            if self.take("COPY GRANTS"):
                options["COPY GRANTS"] = True
                continue
            key = self.identifier()
            self.expect("=")
            options[key] = self.value(nested=key == "FILE_FORMAT")
            self.take(",")
        return options

    def value(self, nested: bool = False) -> Any:
        if self.peek() == "(":
            inner = Tokens(self.group())
            if nested:
                return inner.options()
            items = []
            while inner.peek():
                items.append(inner.value())
                inner.take(",")
            return items
        if self.peek().startswith("'"):
            return self.text()
        if self.peek().isdigit():
            return int(self.next())
        word = self.identifier()
        return {"TRUE": True, "FALSE": False}.get(word, word)

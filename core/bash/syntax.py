"""Where a bash script's pipelines, commands and quotes lie, so that text can be added without changing them.

It follows bash's grammar only as far as that takes, and accepts some scripts that bash does not. The grammar
of tree-sitter will not do: it takes `a && b > f | c` for one pipeline that begins at `a`.
"""

import os
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

_BREAK = rb"(?![^ \t\n|&;()<>])"
_SPACE = re.compile(rb"(?>[ \t]+|\\\n)*+")
_COMMENT = re.compile(rb"#[^\n]*")
_KEYWORD = re.compile(
    rb"(?:if|then|elif|else|fi|for|select|while|until|do|done|case|in|esac|function|[{}]|\[\[|\]\])" + _BREAK
)
_PREFIX = re.compile(rb"(?:!|time(?:[ \t]+-p)?)" + _BREAK)
_CLOSERS = (b"then", b"elif", b"else", b"fi", b"do", b"done", b"esac", b"}")
_END_OF_BRANCH = re.compile(rb";;&?|;&")
_REDIRECTION = re.compile(rb"(?:[0-9]+|\{\w+\})?(<<<|<<-?|[<>]&|<>|>[>|]|[<>](?!\())|&>>?")
_ASSIGNMENT = re.compile(rb"[A-Za-z_]\w*(?:\[.*\])?\+?=")
_NO_ARGUMENTS = re.compile(rb"\([ \t]*\)")
_LITERAL = re.compile(rb"""[^ \t\n|&;()<>'"\\$`]*""")
_SPECIAL = re.compile(rb"""[\\$`'"(){}\[\]]""")
_BRACKET = re.compile(rb"[()]")
_ANSI_STRING = re.compile(rb"(?s)\$'(?>[^\\']|\\.)*+'")
_BACKTICKS = re.compile(rb"(?s)`(?>[^\\`]|\\.)*+`")
_WORD_PIECE = re.compile(rb"""(?s)'([^']*)'|\$'((?:[^\\']|\\.)*)'|"((?:[^\\"]|\\.)*)"|\\(.)|([^'"\\$]+|.)""")
_ESCAPES = {b"n": b"\n", b"t": b"\t", b"\\": b"\\", b"'": b"'"}
_SHELL_OPTION = re.compile(rb"[-+][A-Za-z]+|--[a-z-]*")


class BashSyntaxError(Exception):
    """The text is not bash. `is_unfinished` is true if a terminal would ask for another line."""

    def __init__(self, is_unfinished: bool) -> None:
        self.is_unfinished = is_unfinished


class Context(Enum):
    """A part of a script in which text must be quoted in a way of its own."""

    SINGLE_QUOTES = auto()
    DOUBLE_QUOTES = auto()
    ANSI_QUOTES = auto()
    SUBSTITUTION = auto()
    BACKTICKS = auto()
    ARITHMETIC = auto()
    PARAMETER = auto()
    DOCUMENT = auto()  # A here-document.
    QUOTED_DOCUMENT = auto()
    COMMENT = auto()
    UNREAD = auto()  # Backticks with escapes in them, which are not parsed.


class TextSpan(NamedTuple):
    """Positions in a script's text."""

    start: int
    end: int


class ShellCommand(Struct):
    """Where a simple or compound command lies in its script."""

    start: int
    end: int = 0
    words: list[TextSpan] = []
    """The words of `[[ ]]`, or of a simple command without its assignments and redirections."""
    last_pipelines: "list[Pipeline]" = []
    """In a compound command, the pipelines whose status may become its own."""
    is_tested: bool = False


class Pipeline(Struct):
    start: int
    stages: list[ShellCommand]
    in_background: bool = False


class Script:
    """A parsed script, with nested parts too. A command is tested under `if`, `while`, `until`, `!`, `||`."""

    def __init__(self, text: bytes, *, first_line_only: bool = False) -> None:
        self.text = text
        self.pipelines: list[Pipeline] = []
        self.commands: list[ShellCommand] = []
        self.contexts: list[tuple[TextSpan, Context]] = []
        """An inner one comes before those around it."""
        self.separators: list[int] = []
        """Where the `;`, `&` or line break is that ends each of the outermost commands, or else its end."""
        self.delimiters: list[bytes] = []
        """The words that end its here-documents."""
        self.at, self._end = 0, len(text)
        self._documents: list[tuple[bytes, bool, bool]] = []
        self._functions: dict[bytes, list[ShellCommand]] = {}
        try:
            self._read(first_line_only)
        except RecursionError:
            raise BashSyntaxError(is_unfinished=False) from None
        self._follow_calls()

    def __getitem__(self, span: TextSpan) -> bytes:
        return self.text[span.start : span.end]

    def words(self, command: ShellCommand) -> list[bytes]:
        return [unquoted(self[word]) for word in command.words]

    def _read(self, first_line_only: bool) -> None:
        self._skip_lines()
        while self.at < self._end:
            self.separators.append(self._statement()[1])
            self._skip_space()
            if first_line_only and self._sees(b"\n"):
                self._take_line_break()
                return
            self._skip_lines()
        if self._documents:
            raise self._error()

    def _follow_calls(self) -> None:
        """A function that is called in a test has its commands tested."""
        tested = [command for command in self.commands if command.is_tested] if self._functions else []
        for command in tested:
            for inner in self._functions.pop(self[command.words[0]], ()) if command.words else ():
                inner.is_tested = True
                tested.append(inner)

    # Tokens.

    def _error(self) -> BashSyntaxError:
        return BashSyntaxError(is_unfinished=self.at >= len(self.text))

    def _sees(self, token: bytes | tuple[bytes, ...]) -> bool:
        return self.text.startswith(token, self.at, self._end)

    def _takes(self, token: bytes) -> bool:
        if found := self._sees(token):
            self.at += len(token)
        return found

    def _match(self, pattern: re.Pattern[bytes]) -> bytes:
        match = pattern.match(self.text, self.at, self._end)
        return match[0] if match else b""

    def _take(self, pattern: re.Pattern[bytes]) -> bytes:
        self.at += len(token := self._match(pattern))
        return token

    def _expect(self, *keywords: bytes) -> bytes:
        self._skip_lines()
        if (keyword := b")" if self._sees(b")") else self._match(_KEYWORD)) not in keywords:
            raise self._error()
        self.at += len(keyword)
        return keyword

    def _note(self, start: int, context: Context) -> None:
        self.contexts.append((TextSpan(start, self.at), context))

    def _skip_space(self) -> None:
        self._take(_SPACE)
        if comment := self._take(_COMMENT):
            self._note(self.at - len(comment), Context.COMMENT)

    def _skip_lines(self) -> None:
        self._skip_space()
        while self._sees(b"\n"):
            self._take_line_break()
            self._skip_space()

    def _take_line_break(self) -> None:
        self.at += 1
        documents, self._documents = self._documents, []
        for delimiter, may_indent, is_quoted in documents:
            pattern = re.compile(rb"(?m)^%s%s$\n?" % (b"\t*" * may_indent, re.escape(delimiter)))
            if (last := pattern.search(self.text, start := self.at, self._end)) is None:
                raise BashSyntaxError(is_unfinished=True)
            outer, self._end = self._end, last.start()
            if not is_quoted:
                self._expansions_until(b"", has_quotes=False)
            self.at = last.start()
            self._note(start, Context.QUOTED_DOCUMENT if is_quoted else Context.DOCUMENT)
            self.at, self._end = last.end(), outer

    # Commands.

    def _list(self, *, is_tested: bool = False) -> list[Pipeline]:
        """Reads statements up to whatever closes them, and returns the pipelines of the last."""
        first, last = len(self.commands), list[Pipeline]()
        self._skip_lines()
        while (
            self.at < self._end
            and not self._sees((b")", b";;", b";&"))
            and self._match(_KEYWORD) not in _CLOSERS
        ):
            last = self._statement()[0]
            self._skip_lines()
        if is_tested:
            self._mark_tested(first)
        return last

    def _mark_tested(self, first: int) -> None:
        for command in self.commands[first:]:
            command.is_tested = True

    def _statement(self) -> tuple[list[Pipeline], int]:
        """Pipelines joined by `&&` and `||`, and where their separator is."""
        first = len(self.commands)
        pipelines = [self._pipeline()]
        while (is_or := self._takes(b"||")) or self._takes(b"&&"):
            if is_or:
                self._mark_tested(first)
            self._skip_lines()
            pipelines.append(self._pipeline())
        separator = self.at
        if self._takes(b"&"):
            pipelines[-1].in_background = True
        elif not self._match(_END_OF_BRANCH):
            self._takes(b";")
        return pipelines, separator

    def _pipeline(self) -> Pipeline:
        start, first, is_negated = self.at, len(self.commands), False
        while prefix := self._take(_PREFIX):
            is_negated |= prefix == b"!"
            self._skip_space()
        stages = [self._command(may_be_empty=self.at > start)]
        while not self._sees(b"||") and (self._takes(b"|&") or self._takes(b"|")):
            self._skip_lines()
            stages.append(self._command())
        if is_negated:
            self._mark_tested(first)
        self.pipelines.append(pipeline := Pipeline(start, stages))
        return pipeline

    def _command(self, *, may_be_empty: bool = False) -> ShellCommand:
        command = ShellCommand(self.at, self.at)
        if self._compound(command):
            command.end = self.at
            self._skip_space()
            while self._redirection():
                command.end = self.at
                self._skip_space()
        else:
            self._simple(command)
        if command.end == command.start and not may_be_empty:
            raise self._error()
        self.commands.append(command)
        return command

    def _simple(self, command: ShellCommand) -> None:
        while True:
            if len(command.words) == 1 and self._take(_NO_ARGUMENTS):
                self._function(command, command.words.pop())
                return
            if not self._redirection():
                if not (text := self[word := self._word()]):
                    if self._sees(b"("):
                        raise self._error()
                    return
                if command.words or not _ASSIGNMENT.match(text):
                    command.words.append(word)
                if subscript := re.match(rb"[A-Za-z_]\w*(\[.*\])\+?=", text) if b"[" in text else None:
                    self.contexts.append(
                        (TextSpan(word.start, word.start + subscript.end(1)), Context.ARITHMETIC)
                    )
            command.end = self.at
            self._skip_space()

    def _function(self, command: ShellCommand, name: TextSpan) -> None:
        self._skip_lines()
        first = len(self.commands)
        command.end = self._command().end
        self._functions[self[name]] = self.commands[first:]

    def _redirection(self) -> bool:
        if (match := _REDIRECTION.match(self.text, self.at, self._end)) is None:
            return False
        self.at = match.end()
        self._take(_SPACE)
        if not (target := self[self._word()]):
            raise BashSyntaxError(is_unfinished=False)
        if match[1] in (b"<<", b"<<-"):
            self.delimiters.append(delimiter := unquoted(target))
            self._documents.append((delimiter, match[1] == b"<<-", delimiter != target))
        return True

    def _compound(self, command: ShellCommand) -> bool:
        if self._arithmetic(b"(("):
            return True
        keyword = b"(" if self._takes(b"(") else self._take(_KEYWORD)
        match keyword:
            case b"":
                return False
            case b"(" | b"{":
                command.last_pipelines = self._list()
                self._expect(b")" if keyword == b"(" else b"}")
            case b"if":
                command.last_pipelines = self._branches()
            case b"while" | b"until":
                self._list(is_tested=True)
                command.last_pipelines = self._loop_body()
            case b"for" | b"select":
                self._loop_head()
                command.last_pipelines = self._loop_body()
            case b"case":
                command.last_pipelines = self._cases()
            case b"[[":
                command.words = [TextSpan(self.at - 2, self.at), *self._condition()]
            case b"function":
                self._skip_space()
                name = self._word()
                self._skip_space()
                self._take(_NO_ARGUMENTS)
                self._function(command, name)
                self.at = command.end
            case _:
                raise BashSyntaxError(is_unfinished=False)
        return True

    def _branches(self) -> list[Pipeline]:
        last, keyword = [], b"elif"
        while keyword != b"fi":
            if keyword == b"elif":
                self._list(is_tested=True)
                self._expect(b"then")
            last += self._list()
            keyword = self._expect(b"elif", b"else", b"fi")
        return last

    def _loop_head(self) -> None:
        self._skip_space()
        if not self._arithmetic(b"(("):
            self._word()
            self._skip_lines()
            if self._match(_KEYWORD) == b"in":
                self._words()
        self._skip_space()
        self._takes(b";")

    def _words(self) -> bool:
        """Reads words up to the next operator, and tells whether there were any."""
        start = self.at
        while self[self._word()]:
            self._skip_space()
        return self.at > start

    def _loop_body(self) -> list[Pipeline]:
        opener = self._expect(b"do", b"{")
        last = self._list()
        self._expect(b"done" if opener == b"do" else b"}")
        return last

    def _cases(self) -> list[Pipeline]:
        self._skip_space()
        self._word()
        self._expect(b"in")
        self._skip_lines()
        last = []
        while self._match(_KEYWORD) != b"esac":
            self._takes(b"(")
            self._skip_space()
            while self._words() and self._takes(b"|"):
                self._skip_space()
            self._expect(b")")
            last += self._list()
            if not self._take(_END_OF_BRANCH):
                break
            self._skip_lines()
        self._expect(b"esac")
        return last

    def _condition(self) -> list[TextSpan]:
        words: list[TextSpan] = []
        while True:
            self._take(_SPACE)
            if self.at >= self._end:
                raise self._error()
            if (text := self[word := self._word()]) == b"]]":
                return words
            words += [word] * bool(text)
            self.at += not text  # An operator.

    # Words.

    def _word(self) -> TextSpan:
        start = self.at
        while True:
            self._take(_LITERAL)
            opened = self.at
            if self._takes(b"<(") or self._takes(b">("):
                self._substitution(opened)
            elif self._sees(b"(") and self.at > start and self.text[self.at - 1] in b"=?*+@!":
                self._group()
            elif not self._quote_or_expansion(has_quotes=True):
                return TextSpan(start, self.at)

    def _group(self) -> None:
        """The items of an array, or the choices of a pattern."""
        is_array = self.text[self.at - 1] == ord("=")
        self.at += 1
        if not is_array:
            self._expansions_until(b")", has_quotes=True)
            return
        self._skip_lines()
        while self._words():
            self._skip_lines()
        self._expect(b")")

    def _quote_or_expansion(self, *, has_quotes: bool) -> bool:
        start = self.at
        if not self._sees((b"\\", b"$", b"`", b"'", b'"') if has_quotes else (b"\\", b"$", b"`")):
            return False
        if self._takes(b"\\"):
            if self.at >= self._end:
                raise self._error()
            self.at += 1
        elif self._takes(b"'"):
            self.at = self.text.find(b"'", self.at, self._end) + 1
            if not self.at:
                raise BashSyntaxError(is_unfinished=True)
            self._note(start, Context.SINGLE_QUOTES)
        elif self._takes(b'"'):
            self._expansions_until(b'"', has_quotes=False)
            self._note(start, Context.DOUBLE_QUOTES)
        elif has_quotes and self._sees(b"$'"):
            if not self._take(_ANSI_STRING):
                raise BashSyntaxError(is_unfinished=True)
            self._note(start, Context.ANSI_QUOTES)
        elif self._sees(b"`"):
            self._backticks()
        else:
            self._dollar()
        return True

    def _dollar(self) -> None:
        start = self.at
        if self._arithmetic(b"$(("):
            return
        if self._takes(b"$("):
            self._substitution(start)
        elif self._takes(b"${"):
            self._expansions_until(b"}", has_quotes=True)
            self._note(start, Context.PARAMETER)
        elif self._takes(b"$["):
            self._expansions_until(b"]", has_quotes=True)
            self._note(start, Context.ARITHMETIC)
        elif not self._takes(b"$$"):
            self.at += 1

    def _substitution(self, start: int) -> None:
        outer, self._documents = self._documents, []
        self._list()
        self._expect(b")")
        self._documents += outer
        self._note(start, Context.SUBSTITUTION)

    def _backticks(self) -> None:
        start = self.at
        if not (text := self._take(_BACKTICKS)):
            raise BashSyntaxError(is_unfinished=True)
        if re.search(rb'\\[\\$`"]', text):  # Bash removes these backslashes before it reads the command.
            self._note(start, Context.UNREAD)
            return
        outer, self.at, self._end = self._end, start + 1, self.at - 1
        self._list()
        if self.at < self._end:
            raise self._error()
        self.at, self._end = self._end + 1, outer
        self._note(start, Context.BACKTICKS)

    def _arithmetic(self, opener: bytes) -> bool:
        """False for two opening brackets that close apart, as in `((a); b)`."""
        if not self._sees(opener):
            return False
        start, depth = self.at, 1
        for bracket in _BRACKET.finditer(self.text, start + len(opener), self._end):
            depth += 1 if bracket[0] == b"(" else -1
            if not depth:
                if not self.text.startswith(b"))", bracket.start()):
                    return False
                break
        self.at += len(opener)
        self._expansions_until(b")", has_quotes=True)
        if not self._takes(b")"):
            raise self._error()
        self._note(start, Context.ARITHMETIC)
        return True

    def _expansions_until(self, closer: bytes, *, has_quotes: bool) -> None:
        """Reads to just beyond `closer`, or to the end if that is empty."""
        opener, depth = {b")": b"(", b"]": b"["}.get(closer), 1
        while special := _SPECIAL.search(self.text, self.at, self._end):
            self.at = special.start()
            if special[0] == closer or not self._quote_or_expansion(has_quotes=has_quotes):
                self.at += 1
                depth += (special[0] == opener) - (special[0] == closer)
                if not depth:
                    return
        self.at = self._end
        if closer:
            raise self._error()


def unquoted(word: bytes) -> bytes:
    """A word less its quotes. Expansions stay as they were typed."""
    return _WORD_PIECE.sub(_unquoted_piece, word)


def _unquoted_piece(piece: re.Match[bytes]) -> bytes:
    single, ansi, double, escaped, bare = piece.groups()
    if ansi is not None:
        return re.sub(rb"\\(x[0-9a-f]{2}|.)", lambda escape: _ansi_escape(escape[1]), ansi)
    if double is not None:
        return re.sub(rb'\\([\\"$`])|\\\n', rb"\1", double)
    return single or bare or (escaped or b"").strip(b"\n")


def _ansi_escape(letters: bytes) -> bytes:
    return (
        bytes.fromhex(letters[1:].decode()) if len(letters) == 3 else _ESCAPES.get(letters, b"\\" + letters)
    )


def is_literal(word: bytes) -> bool:
    """Whether bash makes of it just what `unquoted` does."""
    piece = (
        rb"""'[^']*'|\$'(?:[^\\']|\\(?:[nt\\']|x(?!00)[0-9a-f]{2}))*'|"(?:[^\\"$`]|\\.)*"|\\.|[\w./+,:@%=-]"""
    )
    return re.fullmatch(rb"(?s)(?>%s)*+" % piece, word) is not None


def script_position(argv: Sequence[bytes], shell: int) -> int | None:
    """Which word is the script, if the word at `shell` begins something like `bash -e -c SCRIPT`."""
    if os.path.basename(argv[shell]) not in (b"sh", b"bash", b"dash", b"ash", b"ksh", b"zsh"):
        return None
    at, has_script = shell + 1, False
    while at < len(argv) and _SHELL_OPTION.fullmatch(option := argv[at]):
        is_short = not option.startswith(b"--")
        has_script |= is_short and b"c" in option
        at += 1 + (option.lower().count(b"o") if is_short else option in (b"--rcfile", b"--init-file"))
    return at if has_script and at < len(argv) else None

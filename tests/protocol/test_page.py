"""docs/reference/protocol.md describes the messages that the code has."""

import re
from pathlib import Path

import pytest
from msgspec import Struct, inspect

from pilotage.core.protocol import messages, wire
from pilotage.store.folder import Access

PAGE = (Path(__file__).resolve().parents[2] / "docs/reference/protocol.md").read_text()
SECTIONS = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", PAGE, re.MULTILINE | re.DOTALL))


def within(kind):
    """A type and all that it is made of, down to but not into the next struct."""
    yield kind
    for name in ("type", "item_type", "key_type", "value_type", "types", "item_types"):
        parts = getattr(kind, name, ())
        for part in parts if isinstance(parts, tuple) else [parts]:
            yield from within(part)


def structs_of(*roots):
    found, pending = {}, list(inspect.multi_type_info(roots))
    while pending:
        for kind in within(pending.pop()):
            if isinstance(kind, inspect.StructType) and kind.cls.__name__ not in found:
                found[kind.cls.__name__] = kind
                pending += [field.type for field in kind.fields]
    return found


def faults(struct, section):
    rows = {row[1]: row[0] for row in re.finditer(r"^\| `(\w+)` \|.*", section, re.MULTILINE)}
    names = [field.encode_name for field in struct.fields]
    yield from (f"{name} is not on the page" for name in names if name not in rows)
    yield from (f"{name} is not in the code" for name in rows if name not in names)
    if struct.array_like and list(rows) != names:
        yield "the order differs"
    if struct.tag and f"`{struct.tag_field}` is `{struct.tag}`" not in section:
        yield f"its type {struct.tag} is not on the page"
    for field in struct.fields:
        if row := rows.get(field.encode_name):
            yield from (f"{field.name} may be {word}" for word in words_of(field) if f"`{word}`" not in row)
            cells = row.split("|")[1:-1]
            if field.required != (len(cells) == 3 or not cells[2].strip()):
                yield f"{field.name} {'has no' if field.required else 'has a'} default"


def words_of(field):
    for kind in within(field.type):
        if isinstance(kind, inspect.EnumType):
            yield from (member.value for member in kind.cls)
        elif isinstance(kind, inspect.LiteralType):
            yield from kind.values


STRUCTS = structs_of(Access, messages.FromPilot, messages.ToPilot)


def test_the_page_has_a_section_for_each_part_of_a_message():
    assert sorted(SECTIONS) == sorted(STRUCTS)


@pytest.mark.parametrize("name", sorted(STRUCTS))
def test_the_page_names_every_field_and_value(name):
    assert list(faults(STRUCTS[name], SECTIONS.get(name, ""))) == [], f"update {name} on the page"


def test_a_field_that_the_page_lacks_is_noticed():
    class Pause(Struct, tag="pause"):
        reason: str
        heard: int | None = None
        cancels: list[tuple[int, int, int]] = []
        until: float = 0

    assert list(faults(inspect.type_info(Pause), SECTIONS["Pause"])) == ["until is not on the page"]


def test_the_page_states_the_version_and_the_limit():
    assert f"`pilotage/{wire.PROTOCOL}\\n`" in PAGE
    assert f"at most {wire.MAX_MESSAGE_BYTES // 2**20} MiB" in PAGE

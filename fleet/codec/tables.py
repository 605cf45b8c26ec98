"""A list of instances of one class, as a column for each field. That takes far less Python code for each instance.

A table's parts are the name of the class, the names of the fields, and the columns. The names are None where a state
is not a dict, as for an enum, and then the one column holds the states. Models have three more columns, for their
extra fields, the names of the fields that were set, and their private attributes. In place of those names, a row may
have the number of an earlier row that has the same.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgpack

from fleet.codec import instances, models
from fleet.codec.standard import FORMS
from fleet.codec.tags import INSTANCE, TABLE, TAGS, Key, read_tag

# A shorter list is quicker to take an instance at a time.
MIN_ROWS = 8

_TABLE_TAG = msgpack.packb(TAGS[TABLE])
_dict_of = attrgetter("__dict__")


class Table(NamedTuple):
    names: list[str] | None
    fields: list[list[Any]]
    # The columns that are not those of a named field.
    others: list[list[Any]]


def split(values: list[Any]) -> Table | None:
    """None if the instances differ in more than the values of their fields."""
    cls: Any = type(values[0])
    if models.is_model(cls):
        return _split_models(cls, values)
    if not instances.has_fields(cls):
        return Table(None, [], [list(map(instances.split, values))])
    if (names := instances.fields_in_dict(cls)) and (table := _split_dicts(list(names), list(map(_dict_of, values)))):
        return table
    if (names := instances.dataclass_fields(cls)) and not cls.__dictoffset__:
        # If a field is not set, the next step says which.
        with contextlib.suppress(AttributeError):
            return Table(list(names), [list(map(attrgetter(name), values)) for name in names], [])
    states = list(map(instances.split, values))
    return _split_dicts(list(states[0]), states)


def _split_dicts(names: list[str], states: list[dict[str, Any]]) -> Table | None:
    if not names or sum(map(len, states)) != len(names) * len(states):
        return None
    if list(chain.from_iterable(states)) != names * len(states):
        return None
    cells = list(chain.from_iterable(map(dict.values, states)))
    return Table(names, [cells[at :: len(names)] for at in range(len(names))], [])


def _split_models(cls: Any, values: list[Any]) -> Table | None:
    if cls.__private_attributes__ and any(map(models.unset_private, values)):
        return None
    states, extras, fields_sets, privates = (list(map(attrgetter(name), values)) for name in models.ATTRIBUTES)
    if set(map(type, fields_sets)) != {set} or not (table := _split_dicts(list(states[0]), states)):
        return None
    first_rows: dict[tuple[str, ...], int] = {}
    were_set = [
        list(names) if (first := first_rows.setdefault(names, row)) == row else first
        for row, names in enumerate(map(tuple, fields_sets))
    ]
    return Table(table.names, table.fields, [extras, were_set, privates])


def states_of(names: list[str] | None, columns: list[list[Any]], as_set: Callable[[Any], object] = set) -> list[Any]:
    """The state that each row would have as an instance by itself."""
    if names is None:
        [states], _ = _read_columns([""], columns)
        return states
    fields, others = _read_columns(names, columns)
    states = list(map(dict, map(zip, repeat(names), zip(*fields, strict=True))))
    if not others:
        return states
    extras, fields_sets, privates = others
    return list(map(list, zip(states, extras, map(as_set, fields_sets), privates, strict=True)))


def _read_columns(names: list[str], columns: list[list[Any]]) -> tuple[list[list[Any]], list[list[Any]]]:
    if len(columns) - len(names) not in (0, 3) or set(map(type, columns)) != {list} or len(set(map(len, columns))) > 1:
        raise ValueError("a list of instances is damaged")
    fields, others = columns[: len(names)], columns[len(names) :]
    if others:
        were_set = others[1]
        others[1] = [were_set[each] if type(each) is int else each for each in were_set]
        if not {list}.issuperset(map(type, others[1])):
            raise ValueError("a list of models is damaged")
    return fields, others


def join(cls: type, names: list[str] | None, columns: list[list[Any]]) -> list[Any]:
    if names is not None:
        fields, others = _read_columns(names, columns)
        if not others and instances.dataclass_fields(cls) == tuple(names):
            return _with_attributes(cls, names, fields)
        if others and models.are_only_attributes(cls, names, others[0]):
            extras, fields_sets, _ = others
            parts = [states_of(names, fields), extras, list(map(set, fields_sets)), [None] * len(extras)]
            return _with_attributes(cls, models.ATTRIBUTES, parts)
    return list(map(instances.joiner(cls), states_of(names, columns)))


def _with_attributes(cls: Any, names: Iterable[str], columns: list[list[Any]]) -> list[Any]:
    values: list[Any] = list(map(object.__new__, repeat(cls, len(columns[0]))))
    # The built-in function does the same, faster, for a class that does not check what is set.
    set_attribute: Any = setattr if cls.__setattr__ is object.__setattr__ else object.__setattr__
    for name, column in zip(names, columns, strict=True):
        deque(map(set_attribute, values, repeat(name), column), maxlen=0)
    return values


def expand(data: bytes) -> bytes:
    """The same payload with each table written as a list of instances. It needs none of the user's classes."""
    if _TABLE_TAG not in data:
        return data
    hooks: dict[str, Any] = {"ext_hook": read_tag, "list_hook": _expand_list, "object_pairs_hook": _as_dict}
    try:
        plain = msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass", **hooks)
        return msgpack.packb(plain, unicode_errors="surrogatepass")
    except (ValueError, TypeError, LookupError):
        return data


def _expand_list(items: list[Any]) -> list[Any]:
    if not items or items[0] is not TAGS[TABLE]:
        return items
    _, name, names, *columns = items
    states = states_of(names, columns, lambda members: [TAGS[FORMS[set].code], *members])
    return [[TAGS[INSTANCE], name, state] for state in states]


def _as_dict(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    return {Key(key) if type(key) is list else key: item for key, item in pairs}

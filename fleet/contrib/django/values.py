"""Makes the values that views and forms commonly hold serializable.

Lazy strings and model instances are not here: the codec knows those in any app.
"""

import importlib.util
from typing import Any

from django.db.models import Choices
from django.http import QueryDict
from django.utils.safestring import SafeString

from fleet import Fleet


def register_values(app: Fleet) -> None:
    """Call it once Django's apps are loaded, in producers and workers alike."""
    app.register(Choices, "django.Choices", subclasses=True)
    # str() would give the SafeString itself.
    app.register(SafeString, "django.SafeString", encode=str.__str__, decode=SafeString)
    app.register(QueryDict, "django.QueryDict", encode=_encode_query, decode=_decode_query)
    if importlib.util.find_spec("rest_framework"):
        _register_rest_framework(app)


def _encode_query(query: Any) -> list[Any]:
    return [dict(query.lists()), query.encoding, query._mutable]


def _decode_query(state: list[Any]) -> Any:
    lists, encoding, is_mutable = state
    query = QueryDict(mutable=True, encoding=encoding)
    for key, values in lists.items():
        query.setlist(key, values)
    query._mutable = is_mutable
    return query


def _register_rest_framework(app: Fleet) -> None:
    """Their links to a serializer or to a model instance stay behind."""
    from rest_framework.exceptions import ErrorDetail  # type: ignore[import-untyped]
    from rest_framework.relations import Hyperlink  # type: ignore[import-untyped]
    from rest_framework.utils.serializer_helpers import ReturnDict, ReturnList  # type: ignore[import-untyped]

    app.register(ReturnDict, "drf.ReturnDict", encode=dict, decode=lambda items: ReturnDict(items, serializer=None))
    app.register(ReturnList, "drf.ReturnList", encode=list, decode=lambda items: ReturnList(items, serializer=None))
    app.register(Hyperlink, "drf.Hyperlink", encode=str, decode=lambda url: Hyperlink(url, url))
    app.register(
        ErrorDetail,
        "drf.ErrorDetail",
        encode=lambda detail: [str(detail), detail.code],
        decode=lambda state: ErrorDetail(*state),
    )

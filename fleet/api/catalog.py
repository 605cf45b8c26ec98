"""Facets: named sets of capabilities, from which profiles can be made."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from fleet.errors import ConfigError, UnknownFacet
from fleet.util import checks


@dataclass(frozen=True)
class Facet:
    """`capabilities` are words to route by, `provenance` the modules that it uses, `tool` a program it runs."""

    name: str
    capabilities: tuple[str, ...] = ()
    provenance: tuple[str, ...] = ()
    tool: str | None = None

    @property
    def polyglot(self) -> bool:
        return self.tool is not None


# name, capabilities, provenance, tool
_STANDARD = (
    ("text", "parse format diff template regex", "re difflib string jinja2", None),
    ("table", "csv spreadsheet join aggregate pivot", "csv pandas polars openpyxl", None),
    ("math", "optimize solve statistics simulate linalg", "math statistics numpy scipy sympy", None),
    ("nlp", "sentiment tokenize entities summarize translate", "spacy nltk transformers", None),
    ("neural", "infer train embed generate", "torch jax onnxruntime", None),
    ("search", "similarity index rank retrieve", "faiss rapidfuzz sqlite3", None),
    ("vision", "ocr detect resize thumbnail", "PIL cv2 pytesseract", None),
    ("media", "transcode audio video probe", "subprocess", "ffmpeg"),
    ("document", "convert typeset", "subprocess", "pandoc"),
    ("data", "query etl validate export", "sqlalchemy psycopg pydantic", None),
    ("http", "fetch scrape webhook download", "httpx requests aiohttp", None),
    ("mail", "email notify", "smtplib email", None),
    ("archive", "compress extract checksum", "zipfile tarfile hashlib", None),
)


class Catalog(Mapping[str, Facet]):
    """Facets by name, in any letter case. `Catalog()` is empty."""

    def __init__(self, facets: Iterable[Facet] = ()) -> None:
        self._facets: dict[str, Facet] = {}
        for facet in facets.values() if isinstance(facets, Catalog) else facets:
            self.define(facet.name, facet.capabilities, facet.provenance, facet.tool)

    @classmethod
    def standard(cls) -> Self:
        return cls(
            Facet(name, tuple(words.split()), tuple(modules.split()), tool) for name, words, modules, tool in _STANDARD
        )

    def define(
        self, name: str, capabilities: Iterable[str] = (), provenance: Iterable[str] = (), tool: str | None = None
    ) -> Facet:
        """Adds a facet, or replaces the one of that name. Profiles already made from it stay as they are."""
        name = checks.name("a facet's name", name)
        modules = [provenance] if isinstance(provenance, str) else provenance
        facet = self._facets[name] = Facet(
            name,
            checks.names(f"facet {name!r}: a capability", capabilities),
            tuple(checks.text(f"facet {name!r}: a module", module) for module in modules),
            None if tool is None else checks.text(f"facet {name!r}: tool", tool),
        )
        return facet

    def drop(self, name: str) -> Facet:
        return self._facets.pop(self[name].name)

    def __getitem__(self, name: str) -> Facet:
        if not isinstance(name, str) or name.lower() not in self._facets:
            raise UnknownFacet(f"the catalog has no facet {name!r}{checks.suggestion(str(name).lower(), self)}")
        return self._facets[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facets)

    def __len__(self) -> int:
        return len(self._facets)

    def __repr__(self) -> str:
        return f"<Catalog of {', '.join(self) or 'nothing'}>"


def own_copy(catalog: object) -> Catalog:
    """No two apps share a catalog, so a change in one cannot show up in another."""
    if not isinstance(catalog, Catalog):
        raise ConfigError(f"the catalog must be a fleet.Catalog, not {type(catalog).__name__}")
    return Catalog(catalog.values())

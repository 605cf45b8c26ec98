"""Pydantic models as arguments, also across deploys."""

import collections
import ipaddress
import re
import traceback
import typing
import uuid

import pydantic
import pytest
from pydantic import BaseModel, Field, HttpUrl, PrivateAttr, SecretStr

from fleet import DecodeError, EncodeError
from fleet.codec import Classes, Codec

pytestmark = pytest.mark.compat

URL = "https://example.com/a"
VERSION = tuple(map(int, pydantic.VERSION.split(".")[:2]))


class Hook(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    url: HttpUrl = Field(validation_alias="URL", serialization_alias="link")
    body: bytes = b"\xff\x00"
    hidden: int = Field(0, exclude=True)


class Host(BaseModel):
    model_config = pydantic.ConfigDict(strict=True, frozen=True)

    address: ipaddress.IPv4Address = Field(alias="IP")
    pattern: re.Pattern
    recent: collections.deque[int]
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    key: pydantic.SecretBytes = pydantic.SecretBytes(b"\xff")


class Token(SecretStr):
    pass


class Login(BaseModel):
    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True)

    password: SecretStr
    pin: pydantic.Secret[int] | None = None
    others: dict[str, SecretStr | HttpUrl] = {}
    database: pydantic.PostgresDsn | None = None
    _token: Token = Token("private")


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return self.cents == other.cents

    def __repr__(self):
        return f"Money({self.cents})"


class Invoice(BaseModel):
    model_config = pydantic.ConfigDict(arbitrary_types_allowed=True)

    total: Money

    @pydantic.field_serializer("total")
    def write(self, total):
        return total.cents

    @pydantic.field_validator("total", mode="plain")
    @classmethod
    def read(cls, total):
        return Money(total)


class Links(pydantic.RootModel[list[HttpUrl]]):
    _seen: int = 3


@pydantic.dataclasses.dataclass
class Site:
    url: HttpUrl
    key: SecretStr


@pytest.mark.parametrize(
    "value",
    [
        Hook(URL=URL, hidden=3),
        Host(IP=ipaddress.IPv4Address("10.0.0.1"), pattern=re.compile("a+"), recent=collections.deque([1])),
        Login(password="a", pin=1, others={"b": SecretStr("b")}, database="postgres://u:p@one:1,two:2/db"),
        Invoice(total=5),
        Links([URL]),
        Site(URL, "a"),
        SecretStr("a"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_it_was(harness, value):
    def echo(value: Hook | Host | Login | Invoice | Links | Site):
        return value

    back = harness.app.profile("main", budget=1).task(echo).call(value)
    assert (back, repr(back)) == (value, repr(value))
    if isinstance(value, BaseModel):
        assert (back.model_fields_set, list(vars(back))) == (value.model_fields_set, list(vars(value)))


def codec_for(cls):
    classes = Classes()
    classes.register(cls, "Model")
    return Codec(classes, 10_000)


def after_deploy(value, cls):
    return codec_for(cls).decode(codec_for(type(value)).encode(value, "it"), "it")


class Old(BaseModel):
    name: str


def test_a_model_may_gain_private_attributes():
    class New(BaseModel):
        model_config = pydantic.ConfigDict(extra="allow")

        name: str
        _tries: int = 0
        _cache: dict = PrivateAttr(default_factory=dict)
        _length: int

        def model_post_init(self, context):
            self._length = len(self.name)
            self.name += "!"

    new = after_deploy(Old(name="ab"), New)
    assert (new.name, new._tries, new._cache, new._length, new.model_extra) == ("ab", 0, {}, 2, {})


def test_a_private_attribute_that_was_never_set_is_not_taken_for_a_new_one():
    made = []

    class Lazy(BaseModel):
        _client: object

        def model_post_init(self, context):
            made.append(self)

    assert not hasattr(after_deploy(Lazy(), Lazy), "_client")
    assert len(made) == 1


def test_a_model_may_gain_fields_with_any_kind_of_default():
    # Factories can take the other fields from Pydantic 2.10 on.
    slug = (lambda fields: fields["name"].lower()) if VERSION >= (2, 10) else lambda: "ab"

    class New(BaseModel):
        tags: list[str] = Field(default_factory=list)
        name: str
        short: str = Field(default_factory=slug)
        url: HttpUrl = Field(URL, validate_default=True)

    assert repr(after_deploy(Old(name="AB"), New)) == repr(New(name="AB"))


def test_so_may_a_pydantic_dataclass():
    @pydantic.dataclasses.dataclass
    class New:
        url: HttpUrl
        key: SecretStr
        tags: list[str] = Field(default_factory=list)

    assert after_deploy(Site(URL, "a"), New).tags == []


def test_what_the_first_release_stored_still_opens():
    class Link(BaseModel):
        url: HttpUrl

    as_json = b'\x93\xc7\x00@\xa5Model\xbf{"url":"https://example.com/a"}'
    as_state = b"\x93\xc7\x00@\xa5Model\x94\x81\xa4name\xa1a\xc0\x92\xc7\x00\x02\xa4name\xc0"
    assert codec_for(Link).decode(as_json, "it") == Link(url=URL)
    assert codec_for(Old).decode(as_state, "it") == Old(name="a")


def test_a_model_that_would_change_is_refused():
    class Masked(BaseModel):
        keys: typing.Annotated[list[SecretStr], pydantic.AfterValidator(collections.UserList)]
        anything: typing.Any = None

    for value in (Masked(keys=["hunter2"]), Masked(keys=[], anything=object())):
        with pytest.raises(EncodeError) as caught:
            codec_for(Masked).encode(value, "it")
        assert "hunter" not in str(caught.value)


def test_an_error_in_decoding_shows_no_value():
    class Database(BaseModel):
        port: int

    stored = b'\x93\xc7\x00@\xa5Model\xb2{"port":"hunter2"}'
    with pytest.raises(DecodeError, match="port") as caught:
        codec_for(Database).decode(stored, "it")
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_a_secret_reaches_the_task_and_neither_the_log_nor_the_commands(project):
    tasks = project.load("""
        import pydantic

        class Login(pydantic.BaseModel):
            password: pydantic.SecretStr

        @app.profile("main", budget=1).task
        def sign_in(login: Login, key: pydantic.SecretBytes):
            note("got", login.password.get_secret_value())
            raise ValueError(login, key)
    """)
    job = tasks.sign_in.submit(tasks.Login(password="hunter2"), pydantic.SecretBytes(b"hunter3"))
    shown = [project.burst().log, *(project.fleet("jobs", "show", job.id, *flag) for flag in ([], ["--json"]))]
    assert project.notes("got")[0].details == ["hunter2"]
    assert all("password" in text and "hunter" not in text for text in shown)

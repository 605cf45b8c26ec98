"""`app.register` with the user's own functions, and with subclasses."""

import dataclasses
import enum
import ipaddress
from decimal import Decimal

import pytest

from fleet import ConfigError, DecodeError, EncodeError, PayloadTooLarge
from fleet.codec import Classes, Codec
from fleet.errors import DefinitionMismatch

pytestmark = pytest.mark.compat


class Money:
    def __init__(self, amount, currency):
        self.amount, self.currency = amount, currency

    def __str__(self):
        return f"{self.amount} {self.currency}"

    def __eq__(self, other):
        return vars(self) == vars(other)

    def __hash__(self):
        return hash(self.amount)

    @classmethod
    def parse(cls, text):
        amount, currency = text.split()
        return cls(Decimal(amount), currency)


class Tip(Money):
    pass


class Box:
    """It has no ==."""

    def __init__(self, content):
        self.content = content


PRICE = Money(Decimal("1.50"), "EUR")


def codec_for(cls, name=None, **options):
    classes = Classes()
    classes.register(cls, name, **options)
    return Codec(Classes(classes), 10_000)


def round_trip(codec, value):
    return codec.decode(codec.encode(value, "it"), "it")


def test_a_registered_class_goes_wherever_a_value_can(harness):
    echo = harness.app.profile("main", budget=1).task(name="echo")(lambda value: value)
    with pytest.raises(EncodeError, match=r"Money cannot be serialized.*app\.register\(\) with encode= and decode="):
        echo.submit(PRICE)
    # The task's codec exists by now.
    assert harness.app.register(Money, encode=str, decode=Money.parse) is Money
    back = echo.call({PRICE: [PRICE, {PRICE}]})
    assert back == {PRICE: [PRICE, {PRICE}]}
    assert type(back[PRICE][0]) is Money


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (Money, {}, "give encode= and decode="),
        (Money, {"encode": str}, "decode= is missing"),
        (Money, {"decode": Money.parse}, "encode= is missing"),
        (Money, {"encode": str, "decode": "parse"}, "must be a function"),
        (Money, {"name": str}, "must be a string"),
        (PRICE, {"encode": str, "decode": Money.parse}, "only a class"),
        (Decimal, {"encode": float, "decode": Decimal}, "serializable already"),
    ],
)
def test_a_wrong_registration_is_refused(cls, options, message):
    with pytest.raises(ConfigError, match=message):
        codec_for(cls, **options)


@pytest.mark.parametrize(
    ("encode", "decode", "message", "cause"),
    [
        (lambda money: money.cents, Money.parse, "encode= of Money raised AttributeError", AttributeError),
        (str, lambda text: 1 / 0, "decode= of Money raised ZeroDivisionError", ZeroDivisionError),
        (str, str, "decode= of Money gives a str", None),
        (str, Tip.parse, "decode= gives a Tip", None),
        (lambda money: money.amount, lambda amount: Money(amount, "USD"), "not equal", None),
        (lambda money: object(), Money.parse, "builtins.object cannot be serialized", None),
        (lambda money: money, lambda money: money, "100 deep", None),
    ],
)
def test_functions_that_would_not_keep_the_value_are_found_out_at_submit(encode, decode, message, cause):
    with pytest.raises(EncodeError, match=f"^it: .*{message}") as caught:
        codec_for(Money, encode=encode, decode=decode).encode([PRICE], "it")
    assert type(caught.value.__cause__) is (cause or type(None))


def test_values_that_equality_cannot_judge_are_taken():
    assert round_trip(codec_for(Box, encode=vars, decode=lambda state: Box(**state)), Box((1, 2))).content == (1, 2)
    codec = codec_for(Money, encode=vars, decode=lambda state: Money(**state))
    assert str(round_trip(codec, Money(float("nan"), "EUR"))) == "nan EUR"


def test_checking_a_value_does_not_change_it():
    codec = codec_for(Box, encode=vars, decode=lambda state: Box(state.pop("content")))
    assert round_trip(codec, box := Box([1])).content == box.content == [1]


def test_the_state_counts_towards_the_size_limit():
    with pytest.raises(PayloadTooLarge, match="max_payload"):
        codec_for(Box, encode=vars, decode=lambda state: Box(**state)).encode(Box("x" * 10_001), "it")


def test_the_annotations_of_the_functions_name_classes_too():
    @dataclasses.dataclass
    class Stored:
        content: int

    def encode(box) -> Stored:
        return Stored(box.content)

    assert round_trip(codec_for(Box, encode=encode, decode=lambda stored: Box(stored.content)), Box(1)).content == 1


def test_a_subclass_is_refused_unless_subclasses_were_asked_for():
    with pytest.raises(EncodeError, match="only its base Money is registered"):
        codec_for(Money, encode=str, decode=Money.parse).encode(Tip(1, "EUR"), "it")
    with pytest.raises(EncodeError, match="decode= gives a Money"):
        codec_for(Money, encode=str, decode=Money.parse, subclasses=True).encode(Tip(1, "EUR"), "it")
    codec = codec_for(ipaddress._BaseAddress, encode=str, decode=ipaddress.ip_address, subclasses=True)
    addresses = [ipaddress.IPv4Address("192.0.2.1"), ipaddress.IPv6Address("2001:db8::1")]
    assert round_trip(codec, addresses) == addresses


def test_subclasses_are_told_apart_by_their_modules():
    class Base(enum.Enum):
        pass

    writer, reader = codec_for(Base, subclasses=True), codec_for(Base, subclasses=True)
    members = [Base("Status", "OPEN", module=module).OPEN for module in ("shop", "billing")]
    assert reader.decode(writer.encode(members, "it"), "it") == members
    twin = Base("Status", "OPEN", module="shop")
    with pytest.raises(ConfigError, match=r"two classes are named 'shop\.Status'"):
        writer.encode(twin.OPEN, "it")


def test_a_dataclass_may_be_given_functions_in_a_later_deploy():
    row = dataclasses.make_dataclass("Row", ["a"])
    old, new = codec_for(row), codec_for(row, encode=lambda value: value.a, decode=row)
    assert new.decode(old.encode(row(1), "it"), "it") == row(1)
    with pytest.raises(DefinitionMismatch):
        old.decode(new.encode(row(1), "it"), "it")


@pytest.mark.parametrize(("raised", "kind"), [(KeyError, DecodeError), (DefinitionMismatch, DefinitionMismatch)])
def test_decode_failing_on_the_other_side(raised, kind):
    def decode(text):
        raise raised("no such currency")

    data = codec_for(Money, encode=str, decode=Money.parse).encode(PRICE, "it")
    with pytest.raises(DecodeError, match=r"it cannot be decoded: .*no such currency") as caught:
        codec_for(Money, encode=str, decode=decode).decode(data, "it")
    assert type(caught.value) is kind

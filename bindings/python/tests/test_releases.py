"""A value whose class has changed since it was stored is a miss."""

import json
import pickle
import sys
from types import ModuleType

import pytest
from support import never
from test_untrusted import plant

HEADER = """
import attrs, enum, pydantic, typing
from dataclasses import dataclass
"""
#: A class `Item` with a `$`, and what stands there before and after.
CHANGES = {
    "a new field": ("@dataclass\nclass Item:\n id: int\n $", "pass", "price: int = 0"),
    "a field's type": ("@dataclass\nclass Item:\n id: $", "list[int]", "list[str]"),
    "an annotation as text": ("@dataclass\nclass Item:\n id: '$'", "int", "str"),
    "the order of fields": (
        "class Item(typing.NamedTuple):\n $",
        "id: int = 0; age: int = 0",
        "age: int = 0; id: int = 0",
    ),
    "a base class": (
        "@dataclass\nclass Base:\n $: int = 0\n@dataclass\nclass Item(Base):\n id: int = 0",
        "old",
        "new",
    ),
    "a model": ("class Item(pydantic.BaseModel):\n id: int\n $", "pass", "price: int = 0"),
    "an attrs class": (
        "@attrs.define\nclass Item:\n id = attrs.field()\n $",
        "pass",
        "a = attrs.field(default=0)",
    ),
    "a constructor": (
        "class Item:\n id: int\n def __init__(self, id):\n  self.id = id\n  $",
        "pass",
        "self.price = 0",
    ),
    "an enum's values": (
        "class Kind(enum.Enum):\n $\n@dataclass\nclass Item:\n id: int\n kind: Kind = Kind.A",
        "A = 1; B = 2",
        "A = 2; B = 1",
    ),
}


@pytest.fixture
def deploy(monkeypatch):
    """Replaces the module `shop`, and gives its class `Item`."""

    def deploy(source):
        module = ModuleType("shop")
        monkeypatch.setitem(sys.modules, "shop", module)
        exec(HEADER + source, vars(module))
        return module.Item

    return deploy


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("trust", ["signed", "signed and listed", "listed"])
def test_a_class_that_has_changed_is_a_miss(connect, deploy, change, trust):
    source, before, after = CHANGES[change]

    def fetches(filling):
        cls = deploy(source.replace("$", filling))
        options = {"secret": "s"} if "signed" in trust else {}
        cache = connect(**options, types=cls if "listed" in trust else None)
        [found] = cache.get_or_fetch("k", lambda: {"items": [cls(id=1)]})["items"]
        assert type(found) is cls
        return cache.stats().fetches

    assert [fetches(filling) for filling in (before, before, after, after)] == [1, 0, 1, 0]


def test_a_new_method_or_another_class_costs_no_fetch(connect, deploy):
    source = "@dataclass\nclass Item:\n id: int\n"
    cls = deploy(source)
    connect(secret="s").set("k", cls(1))
    cls = deploy(f"{source} def title(self): ...\nclass Other: ...")
    assert connect(secret="s").get_or_fetch("k", never) == cls(1)


def test_every_process_finds_the_same_layout(script, monkeypatch):
    program = """
        import dataclasses, herdgate, pydantic, typing

        class Slotted:
            __slots__ = {"a", "b", "c", "d"}

        class Model(pydantic.BaseModel):
            id: typing.Annotated[int, pydantic.AfterValidator(lambda id: id), object()] | None = 1

        cache = herdgate.Cache(**REDIS, secret="s")
        cache.get_or_fetch("k", lambda: [Slotted(), Model()])
        print(cache.stats().fetches)
    """
    fetches = []
    for seed in "123":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        fetches.append(script(program))
    assert fetches == ["1", "0", "0"]


def test_a_pickle_without_a_record_of_its_classes_opens(connect, deploy):
    cls = deploy("@dataclass\nclass Item:\n id: int")
    plant(connect(secret="s"), "k", pickle.dumps(cls(1), 5))
    assert connect(secret="s").get("k") == cls(1)


def test_a_caller_that_keeps_finding_another_releases_entry_fetches_for_itself(connect):
    def decode(payload):
        if payload == b'"theirs"':
            # The other release is always first to replace the entry that this one has rejected.
            cache.set("k", "theirs", codec=lenient)
            raise ValueError
        return json.loads(payload)

    def accept(payload):
        return json.loads(payload)

    accept.__qualname__ = decode.__qualname__
    cache, lenient = connect(), (json.dumps, accept)
    cache.set("k", "theirs", codec=lenient)
    assert cache.get_or_fetch("k", lambda: "ours", codec=(json.dumps, decode)) == "ours"

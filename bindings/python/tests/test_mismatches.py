"""A miss that is due to another process's codec or secret is logged with that cause."""

import pytest

READS = {
    "get": lambda cache, key: cache.get(key, "miss"),
    "get_or_fetch": lambda cache, key: cache.get_or_fetch(key, lambda: "miss"),
}
JSON = {"codec": "json"}


def logged(caplog, writer, reader, read):
    for key in "ab":
        writer.set(key, "value")
        assert read(reader, key) == "miss"
    reader.health()
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize(
    ("writer", "reader", "cause"),
    [
        (JSON, {}, '`codec` "json", and this call has "pickle"'),
        ({"secret": "a"}, {**JSON, "secret": "a"}, '`codec` "pickle", and this call has "json"'),
        ({"version": 2}, {"version": 2, "secret": "a"}, "without a `secret`"),
        ({**JSON, "secret": "a"}, JSON, "another `secret`"),
        ({**JSON, "secret": "a"}, {**JSON, "secret": "b"}, "another `secret`"),
    ],
)
def test_a_mismatch_is_named_once(connect, caplog, read, writer, reader, cause):
    (message,) = logged(caplog, connect(**writer), connect(**reader), read)
    assert message.startswith('"a" is a miss') and cause in message


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize(("old", "new"), [({}, {"version": 2}), ({"version": 2}, {})])
def test_another_version_is_no_mismatch(connect, caplog, read, old, new):
    assert logged(caplog, connect(**old), connect(**new), read) == []

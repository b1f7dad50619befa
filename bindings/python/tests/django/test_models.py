"""Django's models and DRF's data, as the values and arguments of cached functions."""

import pytest
from django.contrib.auth.models import AnonymousUser, Group, User
from django.db import connections
from django.db.models import Prefetch, Value
from django.test import RequestFactory
from django.utils import translation
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import mark_safe
from rest_framework import serializers

from herdgate import InvalidKey


class UserSerializer(serializers.ModelSerializer):
    class Meta:
        model, fields = User, ("id", "username", "date_joined", "groups")


@pytest.fixture
def ann(db):
    user = User.objects.create(username="ann")
    user.groups.add(Group.objects.create(name="staff"), Group.objects.create(name="admin"))
    yield user
    User.groups.through.objects.all().delete()


@pytest.fixture
def describe(cache):
    @cache.cached
    def describe(user):
        groups = sorted(group.name for group in user.groups.all())
        return user.username, getattr(user, "rank", None), groups

    return describe


def test_a_models_row_makes_the_key_and_its_fields_the_variant(cache, ann, describe):
    users = User.objects.all()
    same = [ann, users.get(), SimpleLazyObject(users.get)]
    assert [describe(user) for user in same] == [("ann", None, ["admin", "staff"])] * 3
    assert cache.stats().fetches == 1

    renamed = users.get()
    renamed.username = "bob"
    staff = Prefetch("groups", Group.objects.filter(name="staff"))
    others = [renamed, users.annotate(rank=Value(1)).get(), users.prefetch_related(staff).get()]
    for user in others * 2:
        assert describe(user) == describe.__wrapped__(user)
    assert cache.stats().fetches == 4

    describe.invalidate(users.only("pk").get())
    for user in ann, *others:
        describe(user)
    assert cache.stats().fetches == 8


def test_a_model_may_hold_other_objects(cache, ann, describe):
    ann.friend, ann.request, ann.others = ann, RequestFactory().get("/"), User.objects.all()
    assert describe(ann) == describe(ann)
    assert (cache.stats().fetches, ann.others._result_cache) == (1, None)


def test_the_database_is_part_of_the_key_unless_it_is_a_mirror(ann, describe, monkeypatch):
    monkeypatch.setitem(connections.settings, "replica", {"TEST": {"MIRROR": "default"}})
    keys = []
    for ann._state.db in "default", "replica", "tenant":
        keys.append(describe.key(ann))
    assert keys[0] == keys[1] != keys[2]


def test_an_unsaved_or_deleted_model_is_refused(ann, describe):
    ann.delete()
    for user in ann, User(pk=1):
        with pytest.raises(InvalidKey, match="User is not saved"):
            describe(user)


def test_a_guest_and_lazy_text_are_arguments(cache):
    @cache.cached
    def text_of(value):
        return str(value)

    assert text_of(SimpleLazyObject(AnonymousUser)) == "AnonymousUser"
    yes = translation.gettext_lazy("Yes")
    with translation.override("de"):
        assert text_of(yes) == "Ja"
    assert text_of(yes) == "Yes"


@pytest.mark.parametrize(
    "load",
    [
        lambda: User.objects.get(),
        lambda: User.objects.prefetch_related("groups"),
        lambda: User.objects.values_list("username", named=True),
        lambda: User(username="unsaved"),
        lambda: SimpleLazyObject(User.objects.get).groups.all(),
        lambda: UserSerializer(User.objects.get()).data,
        lambda: UserSerializer(User.objects.all(), many=True).data,
        lambda: [translation.gettext_lazy("Yes"), mark_safe("<b>")],
    ],
)
def test_the_usual_results_are_kept(connect, ann, load):
    for cache in connect(secret="s"), connect(secret="s"):
        assert repr(cache.get_or_fetch("k", load)) == repr(load())
    assert cache.stats().fetches == 0


def test_a_serializers_data_and_safe_text_need_no_secret(connect, ann):
    value = [UserSerializer(User.objects.all(), many=True).data, mark_safe("<b>")]
    connect().set("k", value)
    found = connect().get("k")
    assert (found, type(found[0]), type(found[1])) == (value, list, type(value[1]))

"""Creating, changing and deleting tenants' endpoints."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import to_builtins

from tests.tenants.parts import definition, emit, rows
from webhookd.errors import ConfigError, NotFoundError, UsageError
from webhookd.outbox import tenants as table
from webhookd.tenants import endpoints as tenants
from webhookd.tenants.links import portal_link, tenant_of_link

URL = "https://shop.example/hook?key=hunter2"


def test_an_endpoint_reads_as_it_was_created_but_for_its_credentials(each_rig):
    instance = each_rig.instance
    fields = {"url": URL, "events": ["order.*"], "description": "Ours", "rate_limit": "30/m", "timeout": 5}
    created = tenants.create(instance, 42, fields | {"headers": {"Authorization": "Bearer hunter2"}})
    second = tenants.create(instance, "42", {"url": URL})
    tenants.create(instance, "other", {"url": URL})

    read = to_builtins(tenants.get(instance, created.id))
    assert read.items() >= (fields | {"tenant": "42", "headers": {"Authorization": "***"}}).items()
    assert read | {"secret": created.secret} == to_builtins(created) and "secret" not in read
    assert {each.id: each.secret for each in tenants.list_(instance, 42)} == {
        created.id: None,
        second.id: None,
    }
    assert created.secret != second.secret
    for hidden in ("hunter2", "shop.example", created.secret):
        assert hidden not in repr(rows(each_rig)) + repr(created)


def test_an_update_changes_only_what_it_names(each_rig):
    instance = each_rig.instance
    headers = {"Authorization": "Bearer hunter2", "X-Old": "1"}
    made = tenants.create(instance, "acme", {"url": URL, "headers": headers, "rate_limit": "5/s"})

    changes = {"headers": {"authorization": "***", "X-New": "2"}, "rate_limit": None, "events": ["a"]}
    updated = tenants.update(instance, made.id, changes)
    assert updated == tenants.get(instance, made.id)
    assert (updated.url, updated.events, updated.rate_limit, updated.secret) == (URL, ["a"], None, None)
    stored = definition(each_rig, made.id)
    assert (stored.headers, stored.secret) == ({"authorization": "Bearer hunter2", "X-New": "2"}, made.secret)

    before = rows(each_rig)
    with pytest.raises(UsageError, match='real value of "X-Old"'):
        tenants.update(instance, made.id, {"description": "lost", "headers": {"X-Old": "***"}})
    tenants.update(instance, made.id, {"url": URL, "headers": updated.headers, "enabled": True})
    assert rows(each_rig) == before


def test_a_disabled_endpoint_queues_nothing_until_it_is_enabled(rig):
    id = tenants.create(rig.instance, "acme", {"url": URL, "enabled": False}).id
    assert emit(rig, "acme").deliveries == {}
    assert tenants.update(rig.instance, id, {"description": "a"}).disabled_reason == "disabled by hand"
    assert tenants.update(rig.instance, id, {"enabled": True}).disabled_reason is None
    assert list(emit(rig, "acme").deliveries) == [id]


def test_anothers_id_is_as_unknown_as_a_made_up_one(each_rig):
    instance = each_rig.instance
    id = tenants.create(instance, "acme", {"url": URL}).id
    before, said = rows(each_rig), set()
    for call in (
        tenants.get,
        tenants.delete,
        tenants.rotate_secret,
        lambda instance, id, tenant: tenants.update(instance, id, {"enabled": False}, tenant),
    ):
        for wanted, tenant in ((id, "Acme"), (id, 0), (id[:-1] + "x", "acme"), ("\0\ud800", None)):
            with pytest.raises(NotFoundError) as refused:
                call(instance, wanted, tenant=tenant)
            said.add(str(refused.value))
    assert len(said) == 1
    assert rows(each_rig) == before


def test_the_limit_holds_when_many_create_at_once(each_rig, monkeypatch):
    each_rig.configure(tenants={"max_endpoints": 1})
    counted, save = threading.Barrier(2), table.save

    def save_once_another_has_counted(*arguments):
        with pytest.raises(threading.BrokenBarrierError):
            counted.wait(timeout=0.3)  # The lock must keep every other from getting this far.
        save(*arguments)

    def create(tenant):
        try:
            return tenants.create(each_rig.instance, tenant, {"url": URL}).tenant
        except UsageError as error:
            return str(error)

    each_rig.instance.database.prepare()
    monkeypatch.setattr(table, "save", save_once_another_has_counted)
    with ThreadPoolExecutor(3) as pool:
        first, *refusals = sorted(pool.map(create, ["acme"] * 3))
    assert first == "acme" and all("the limit is 1" in each for each in refusals)
    assert create("other") == "other"


def test_a_commit_that_is_repeated_creates_and_rotates_once(rig, monkeypatch):
    """A transaction runs again if the reply to its commit was lost."""
    rig.configure(tenants={"max_endpoints": 1})
    write = rig.instance.database.write
    monkeypatch.setattr(rig.instance.database, "write", lambda work, **_: [write(work), write(work)][1])
    made = tenants.create(rig.instance, "acme", {"url": URL})
    rotated = tenants.rotate_secret(rig.instance, made.id)
    stored = definition(rig, made.id)
    assert (stored.secret, stored.previous_secret) == (rotated.secret, made.secret)


def test_deleting_cancels_the_backlog_and_keeps_the_log(each_rig):
    instance = each_rig.instance
    gone, kept = (tenants.create(instance, "acme", {"url": URL}).id for _ in range(2))
    for _ in range(3):
        emit(each_rig, "acme")

    assert tenants.delete(instance, gone, "acme") == 3
    assert each_rig.states(endpoint=gone) == ["cancelled"] * 3
    assert each_rig.states(endpoint=kept) == ["pending"] * 3
    assert [row.name for row in rows(each_rig)["webhookd_endpoints"]] == [kept]
    assert list(emit(each_rig, "acme").deliveries) == [kept]


@pytest.mark.parametrize("variable", [None, "UNSET"])
def test_creating_without_a_key_says_how_to_make_one(rig, variable):
    rig.configure(encryption_key_env=variable)
    with pytest.raises(ConfigError, match="make one with `webhookd secret`"):
        tenants.create(rig.instance, "acme", {"url": URL})
    assert tenants.list_(rig.instance, "acme") == []


def test_a_portal_link_is_its_tenants_until_it_expires(each_rig):
    instance = each_rig.instance
    links = [portal_link(instance, tenant, "10m") for tenant in ("a/b é", "a/b é", 7)]
    assert all(link.startswith("https://shop.example/hooks/portal/") for link in links)
    tokens = [link.rpartition("/")[2] for link in links]
    assert [tenant_of_link(instance, token) for token in tokens] == ["a/b é", "a/b é", "7"]
    assert len(set(tokens)) == 3 and not any(token[32:] in repr(rows(each_rig)) for token in tokens)

    first, _, other = tokens
    for forged in (
        "",
        "\0\ud800",
        first[:-1],
        first + "\n",
        other[:32] + first[32:],
        first[:32] + other[32:],
    ):
        assert tenant_of_link(instance, forged) is None
    each_rig.advance(601)
    assert tenant_of_link(instance, first) is None


def test_a_portal_link_needs_an_address_and_a_sound_lifetime(rig):
    for lifetime in (0, "31d", "soon", None, float("nan")):
        with pytest.raises(UsageError, match="expires_in must be a duration from 1s to 30d"):
            portal_link(rig.instance, "acme", lifetime)
    rig.configure(public_url=None)
    with pytest.raises(ConfigError, match="`public_url`"):
        portal_link(rig.instance, "acme")

"""Rotating an endpoint's secret, and the key that endpoints are encrypted with."""

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.tenants.parts import definition, emit
from webhookd.errors import ConfigError, FieldError
from webhookd.outbox import tenants as table
from webhookd.signing import new_secret
from webhookd.tenants import endpoints as tenants
from webhookd.tenants import keys
from webhookd.tenants.keys import key_problem, rekey

URL = "https://shop.example/hook"
OLD, NEW = new_secret(), new_secret()


def verifies(secret, request):
    try:
        Webhook(secret).verify(request.body, request.headers)
    except WebhookVerificationError:
        return False
    return True


def use_keys(rig, *keys):
    rig.project.dotenv(KEY=",".join(keys))
    rig.instance.refresh()


def test_both_secrets_sign_for_the_overlap_and_then_only_the_new_one(rig, receiver):
    made = tenants.create(rig.instance, "acme", {"url": receiver.url})
    secrets = [made.secret]

    def signed_with():
        emit(rig, "acme")
        rig.drain()
        return [verifies(secret, receiver.requests[-1]) for secret in secrets]

    def rotate(overlap):
        secrets.append(tenants.rotate_secret(rig.instance, made.id, overlap).secret)

    rig.clock.advance(-140)  # The library refuses a time that is five minutes from its own.
    assert signed_with() == [True]
    rotate("1d")
    assert signed_with() == [True, True]
    rotate("200s")
    assert signed_with() == [True, True, True]
    assert tenants.get(rig.instance, made.id).previous_secret_until is not None
    rig.clock.advance(201)
    assert signed_with() == [True, False, True]
    rotate(0)
    assert tenants.get(rig.instance, made.id).previous_secret_until is None
    assert signed_with() == [False, False, False, True]

    for overlap in (-1, "31d", "soon", None, True):
        with pytest.raises(FieldError, match="overlap must be a duration from 0s to 30d"):
            rotate(overlap)


def test_after_rekeying_the_old_key_can_go(each_rig, monkeypatch):
    instance = each_rig.instance
    monkeypatch.setattr(keys, "_BATCH", 2)
    use_keys(each_rig, OLD)
    made = [tenants.create(instance, number, {"url": URL}) for number in range(5)]

    use_keys(each_rig, NEW)
    assert "5 of the tenants' endpoints" in key_problem(instance)
    assert rekey(instance) == 0
    use_keys(each_rig, NEW, OLD)
    assert rekey(instance) == 5
    use_keys(each_rig, NEW)
    assert key_problem(instance) is None
    assert [definition(each_rig, each.id).secret for each in made] == [each.secret for each in made]


def test_rekeying_does_not_undo_a_change_that_is_made_meanwhile(rig, monkeypatch):
    id, read = tenants.create(rig.instance, "acme", {"url": URL}).id, table.after

    def read_and_then_change(*arguments, **named):
        found = read(*arguments, **named)
        if found:
            tenants.update(rig.instance, id, {"description": "changed"})
        return found

    monkeypatch.setattr(table, "after", read_and_then_change)
    rekey(rig.instance)
    assert tenants.get(rig.instance, id).description == "changed"


def test_an_endpoint_whose_key_is_gone_can_be_seen_and_deleted_but_not_overwritten(rig):
    id = tenants.create(rig.instance, "acme", {"url": URL}).id
    use_keys(rig, NEW)

    [shown] = tenants.list_(rig.instance, "acme")
    assert "cannot be decrypted" in shown.problem and "KEY" not in shown.problem
    advice = "KEY does not hold; add that key, after a comma, and run `webhookd db rekey`"
    with pytest.raises(ConfigError, match=advice):
        tenants.update(rig.instance, id, {"url": URL})
    with pytest.raises(ConfigError, match=advice):
        tenants.rotate_secret(rig.instance, id)
    tenants.delete(rig.instance, id)
    assert tenants.list_(rig.instance, "acme") == []

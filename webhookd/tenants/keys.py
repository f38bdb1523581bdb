"""The encryption key that tenants' endpoints need, and moving them to a new one."""

from collections.abc import Iterator
from functools import partial

from webhookd.cipher import Cipher
from webhookd.errors import ConfigError, DamagedError, MissingKeyError
from webhookd.instance import Instance
from webhookd.outbox import tenants
from webhookd.outbox.tenants import Definition, StoredEndpoint

_BATCH = 500


def cipher_with_key(instance: Instance) -> Cipher:
    """Raises ConfigError unless it can encrypt."""
    cipher = instance.intake.cipher
    if not cipher.enabled:
        then = (
            "and give it to Outbox as `encryption_key`"
            if instance.config.in_code
            else "put it in .env as WEBHOOKD_KEY and set `encryption_key_env: WEBHOOKD_KEY`"
        )
        raise ConfigError(
            "a tenant's endpoint is stored encrypted, and there is no key; "
            f"make one with `webhookd secret`, {then}"
        )
    if cipher.problem:
        raise ConfigError(cipher.problem)
    return cipher


def definition_of(stored: StoredEndpoint, cipher: Cipher) -> Definition:
    """Raises ConfigError, with what the operator can do."""
    if problem := _problem(stored, cipher):
        raise ConfigError(problem)
    return stored.definition(cipher)


def rekey(instance: Instance) -> int:
    """Encrypt each endpoint that can be read with the first key, and return how many there are.

    Events under an old key are pruned in time, but an endpoint would need that key for ever.
    """
    cipher, count = cipher_with_key(instance), 0
    for batch in _all_endpoints(instance):
        sealed = [
            (each, each.definition(cipher).seal(cipher)) for each in batch if not _problem(each, cipher)
        ]
        instance.database.write(partial(tenants.reseal, sealed=sealed))
        count += len(sealed)
    return count


def key_problem(instance: Instance) -> str | None:
    """What to tell the operator if some endpoints cannot be decrypted. It reads them all."""
    cipher = instance.intake.cipher
    found = (_problem(each, cipher) for batch in _all_endpoints(instance) for each in batch)
    if not (problems := list(filter(None, found))):
        return None
    return f"nothing can be sent to {len(problems):,} of the tenants' endpoints: {problems[0]}"


def _problem(stored: StoredEndpoint, cipher: Cipher) -> str | None:
    try:
        stored.definition(cipher)
    except MissingKeyError as error:
        return f"{stored.id} cannot be decrypted: {error}, and run `webhookd db rekey`"
    except DamagedError as error:
        return f"{stored.id} cannot be decrypted: {error}; delete it and create it again"
    return None


def _all_endpoints(instance: Instance) -> Iterator[list[StoredEndpoint]]:
    last = ""
    while batch := instance.database.read(partial(tenants.after, id=last, limit=_BATCH)):
        yield batch
        last = batch[-1].id

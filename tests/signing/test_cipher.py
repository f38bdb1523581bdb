import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from webhookd import ConfigError
from webhookd.cipher import Cipher
from webhookd.config.model import Settings
from webhookd.errors import DamagedError, MissingKeyError
from webhookd.signing import new_secret

NEW, OLD = new_secret(), new_secret()


def cipher(*keys, variable="KEY"):
    return Cipher(Settings("", "", "", encryption_key_env=variable, encryption_keys=keys))


OFF = cipher(variable=None)


@given(st.binary())
@example(cipher(NEW).seal(b"a receiver's answer that looks like sealed bytes"))
def test_any_bytes_come_back_with_encryption_on_off_or_turned_on_since(data):
    for writer, reader in ((cipher(NEW), cipher(NEW)), (OFF, OFF), (OFF, cipher(NEW))):
        assert reader.open(writer.seal(data)) == data


def test_sealing_hides_the_text_differently_each_time():
    first, second = (cipher(NEW).seal(b"private words") for _ in range(2))
    assert first != second
    assert b"private" not in first


def test_the_first_key_seals_and_every_key_opens():
    rotating = cipher(NEW, OLD)
    assert rotating.open(cipher(OLD).seal(b"before")) == b"before"
    assert cipher(NEW).open(rotating.seal(b"after")) == b"after"


def test_a_change_to_any_byte_is_reported_as_damage():
    ours = cipher(NEW, OLD)
    sealed = ours.seal(b"private words")
    changed = [sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :] for at in range(len(sealed))]
    for damaged in (*changed, sealed[:-1], sealed + b"x", sealed[:20]):
        with pytest.raises(DamagedError):
            ours.open(damaged)


@pytest.mark.parametrize(("reader", "words"), [(cipher(NEW), "KEY does not hold"), (OFF, "put the key back")])
def test_a_wrong_or_missing_key_is_told_from_damage(reader, words):
    with pytest.raises(MissingKeyError, match=words):
        reader.open(cipher(OLD).seal(b"private words"))


@pytest.mark.parametrize(("keys", "words"), [((), "KEY is not set"), (("hunter2",), "shorter than 32")])
def test_nothing_is_stored_in_the_clear_for_want_of_a_good_key(keys, words):
    with pytest.raises(ConfigError, match=words):
        cipher(*keys).seal(b"private words")

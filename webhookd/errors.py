"""The errors that a user can cause or mend. Each message names the cause and is safe to print."""


class WebhookdError(Exception):
    """Base of every error that webhookd raises on purpose."""


class ConfigError(WebhookdError):
    """The config cannot be found, read or used."""


class EntryError(ConfigError):
    """One key of one endpoint is wrong. The loader adds the file and the line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class EventError(WebhookdError):
    """An event is malformed."""


class EventTooLargeError(EventError):
    """An event is past the size limit."""


class UsageError(WebhookdError):
    """A request makes no sense as it was made."""


class FieldError(UsageError):
    """One value given for a tenant is wrong. The message may be shown to that tenant."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class NotFoundError(UsageError):
    """No endpoint or delivery has that name or id."""


class OutboxError(WebhookdError):
    """The database cannot be opened, read or written."""


class SchemaError(OutboxError):
    """The tables are missing, or are not of a version that this process may use."""


class NewerSchemaError(SchemaError):
    """A later release has changed the tables in a way that this one cannot follow."""


class OutboxUnavailableError(OutboxError):
    """The database is busy or away, and the same call may succeed later."""


class OutboxFullError(OutboxError):
    """The outbox is at `max_size`, and the events were not stored."""


class ShortageError(WebhookdError):
    """This machine lacks file descriptors, memory or ports, so a request never left."""


class MissingKeyError(WebhookdError):
    """Stored bytes were encrypted with a key that the config does not have."""

    def __init__(self, message: str, key_id: str = "") -> None:
        super().__init__(message)
        self.key_id = key_id


class DamagedError(WebhookdError):
    """Stored bytes are not what was written."""


class RenderError(WebhookdError):
    """This event cannot be made into a request for this endpoint."""


class NothingToSend(RenderError):
    """The endpoint's template made nothing of this event, so its delivery is cancelled."""


class RedactionError(WebhookdError):
    """One of the user's patterns ran out of time on this event, which therefore must not be sent."""


class VerificationError(WebhookdError):
    """A request's signature is missing, wrong or stale."""

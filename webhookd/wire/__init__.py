"""What leaves and in what shape: filters, formats, signatures, redaction and encryption. No I/O."""

from webhookd.wire.answers import read_answer
from webhookd.wire.cipher import Cipher
from webhookd.wire.entry import refine
from webhookd.wire.filters import late_skip_reason, skip_reason, subscribes
from webhookd.wire.redaction import Redactor
from webhookd.wire.request import Request, build_request, show_request

__all__ = [
    "Cipher",
    "Redactor",
    "Request",
    "build_request",
    "late_skip_reason",
    "read_answer",
    "refine",
    "show_request",
    "skip_reason",
    "subscribes",
]

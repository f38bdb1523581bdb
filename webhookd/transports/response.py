"""Reading an HTTP/1.1 response. llhttp parses it; this decides how much to read and what to forgive."""

import re

import httptools

MOST_READ = 64 * 1024  # of a response's head, and again of its body
_MOST_FRAMING = 1024 * 1024  # a body in one-byte chunks, or endless trailers

_BLANK_LINE = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(rb"\s*HTTP/[0-9.]+[ \t]+([1-9][0-9][0-9])\b")
_FOLD = re.compile(rb"\r?\n[ \t]+")
_HEADER = re.compile(rb"\n([\w!#$%&'*+.^`|~-]+)[ \t]*:(.*)")
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")


class NotHttp(Exception):
    """What came back cannot be read as a response."""


class ResponseReader:
    """Reads the responses of one connection, one after another. `status` is 0 until a head is whole."""

    def __init__(self) -> None:
        self._parser = self._new_parser()
        self.reset()

    def reset(self) -> None:
        self.status = self.received = 0
        self.headers: dict[str, str] = {}
        self.body = b""
        self.complete = self.keep_alive = False
        self._head = b""  # all that came before the head was whole
        self._malformed: NotHttp | None = None

    def feed(self, data: bytes) -> bool:
        """Return whether enough has been read. Raises NotHttp, which leaves a status that was read."""
        self.received += len(data)
        if not self.status:
            self._head += data
        if not self._malformed:
            self._parse(data)
        if self._malformed:
            self._forgive(self._malformed)
        if not self.status and self.received > MOST_READ:
            raise NotHttp("its headers run past 64 KiB")
        return self.complete or len(self.body) >= MOST_READ or self.received > _MOST_FRAMING

    def _new_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        # Receivers made of `nc` and `echo` end their lines with a bare newline.
        parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)
        return parser

    def _parse(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            raise NotHttp("it switches to another protocol") from None
        except httptools.HttpParserError as error:
            # The parser's words may quote the response, so only their start is kept.
            self._malformed = NotHttp(str(error).partition(":")[0][:80])

    def _forgive(self, error: NotHttp) -> None:
        """A receiver that answers 200 with a sloppy header has the event, so read a tidy copy of its head."""
        if self.status or not self._head.lstrip().startswith(b"HTTP/"):
            raise error
        start = 0
        for blank in _BLANK_LINE.finditer(self._head):
            if not (line := _STATUS_LINE.match(self._head, start)):
                raise error
            if not line[1].startswith(b"1"):
                tidy = _tidy_head(line[1], self._head[start : blank.end()])
                self._parser, self._malformed, self.headers = self._new_parser(), None, {}
                self._parse(tidy + self._head[blank.end() :])
                if self._malformed:
                    raise error
                return
            start = blank.end()

    # The parser calls the methods below.

    def on_message_begin(self) -> None:
        self.keep_alive = False  # also if this is a second response, which nobody asked for

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            self.headers.clear()
        elif not self.status:
            self.status = status

    def on_body(self, chunk: bytes) -> None:
        if self.status and not self.complete:
            self.body += chunk[: MOST_READ - len(self.body)]

    def on_message_complete(self) -> None:
        if self.status and not self.complete:
            self.complete, self.keep_alive = True, self._parser.should_keep_alive()


def _tidy_head(status: bytes, head: bytes) -> bytes:
    """A valid head that says the same. It closes the connection, as the body's end may be in doubt."""
    lines = _HEADER.findall(_FOLD.sub(b" ", head))
    headers = {name.lower(): _CONTROL.sub(b" ", value).strip() for name, value in reversed(lines)}
    length = headers.pop(b"content-length", b"").partition(b",")[0].strip()
    if b"chunked" in headers.pop(b"transfer-encoding", b"").lower():
        headers[b"transfer-encoding"] = b"chunked"
    elif length.isdigit() and len(length) < 19:
        headers[b"content-length"] = length
    headers.pop(b"proxy-connection", None)  # the parser takes it for `Connection`
    headers[b"connection"] = b"close"
    return b"HTTP/1.1 %b \r\n%b\r\n\r\n" % (status, b"\r\n".join(map(b": ".join, headers.items())))

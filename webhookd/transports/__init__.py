"""Making one attempt: an httpx request, and the transports that carry it.

`Client._new_target` chooses one. `GivenTransport` fits any httpx transport, by bounding its answer.
"""

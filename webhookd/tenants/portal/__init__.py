"""The pages on which one tenant manages its endpoints and reads its log.

`pages` are plain functions of a `visit`, so they run under ASGI and WSGI alike. A visit begins in `mounted`,
behind the application's own login, or in `linked`, with a link to `webhookd serve`.
"""

"""An application's customers: their endpoints, keys and links, their portal and their HTTP routes.

When an endpoint is retried or disabled is decided in `policy.py`.

A UsageError from here, such as a FieldError or a NotFoundError, may be shown to the tenant. Any other error
is for the operator, since it may name a setting or the database.
"""

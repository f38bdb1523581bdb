"""An application's customers: their endpoints, keys, links and health, their portal and their HTTP routes.

A UsageError from here, such as a FieldError or a NotFoundError, may be shown to the tenant. Any other error
is for the operator, since it may name a setting or the database.
"""

"""The database. All SQL lives here; functions take a connection and never commit."""

from sqlalchemy import Connection

from webhookd.outbox.engine import Database

__all__ = ["Connection", "Database"]

"""The Hermes integration. Imports nothing, since `webhookd hook` passes through here."""

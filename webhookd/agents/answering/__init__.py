"""Answering an agent's prompt from an ntfy notification or the Agents page. Start reading at `offers`.

This file imports nothing, since the plugin inside Hermes passes through it.
"""

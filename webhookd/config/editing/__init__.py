"""Changing a config and its `.env` as a person would, leaving every other line as it was."""

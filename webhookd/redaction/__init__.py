"""Secrets are taken out of events before they are stored, and out of answers and errors.

To extend the rules, edit the tables: `shapes.py` has the tokens, URLs and commands, `names.py` the secret
words and what is never a secret, and `labels.py` what may stand between a name and its value.
"""

from webhookd.redaction.redactor import Redactor, masked_paths
from webhookd.redaction.rules import MASK

__all__ = ["MASK", "Redactor", "masked_paths"]

"""The code that runs inside Hermes. Start reading at `capture`.

`webhookd hermes install` copies it into the Hermes home, together with the few modules that it imports,
so that it works whatever becomes of Hermes's environment. Hence three rules: only the standard library,
only relative imports, and none of our own modules imported late.
"""

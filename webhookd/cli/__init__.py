"""The command line: parsing and printing only. `app.py` has the table of commands."""

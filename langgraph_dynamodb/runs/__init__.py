"""Begins and ends each `invoke` or `stream`. `operation/run.py` has the object itself."""

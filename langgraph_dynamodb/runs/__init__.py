"""One run at a time: how each `invoke`, `stream`, `update_state` and `lease` block gets its turn.

`recognition` sees that a run begins, `start` takes the lease for it after `waiting`, and `end`
gives it back. `operation/run.py` has the objects, and `thread/lease.py` writes the row.
"""

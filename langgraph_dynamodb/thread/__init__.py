"""One thread as a whole: its state, the runs on it, its lease, and how a write to it lands."""

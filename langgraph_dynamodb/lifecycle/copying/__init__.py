"""Reading a thread, or a branch of it, as of one moment, and copying that."""

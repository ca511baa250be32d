"""The bytes of states and writes: blobs, chains of patches, and shared values."""

"""Readers, schemas and encodings: from what users have to arrays."""

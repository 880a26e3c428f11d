"""Tables: their readers, their column types and their schema."""

"""Schema Registry topics. `loading`, and what only it imports, need the optional packages."""

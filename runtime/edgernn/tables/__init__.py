"""Read the tables and series that users bring."""

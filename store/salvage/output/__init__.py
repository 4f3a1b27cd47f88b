"""Writing the new database, and the rows set aside."""

"""What to run and what to check, as plain data that is stored with the results."""

"""What was observed, as plain data. Statistics and signatures are pure functions of it."""

"""Reading a checkout's files into trees, without writing to its repository."""

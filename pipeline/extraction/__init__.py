"""`extract`: planning its shards, and the tasks that run on workers."""

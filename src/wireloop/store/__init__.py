"""Long-term memory that all threads share: `store.memory`, `store.sqlite` and `store.postgres`."""

"""The PoolCE, its workers and the inner computing elements."""

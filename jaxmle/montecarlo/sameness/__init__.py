"""Whether a user's function is still the same: digests of its code, its flow and its trace."""

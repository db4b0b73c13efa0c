"""Running batches: data intake, simulation, blocks, threads and the second pass."""

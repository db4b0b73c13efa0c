import gc

gc.set_threshold(200_000, 50, 100)  # tracing makes many objects and little garbage

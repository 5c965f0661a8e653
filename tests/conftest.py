import os

# Tests run side by side on small data, where a library's own threads only get in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

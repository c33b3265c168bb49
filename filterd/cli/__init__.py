"""One small module per command: options in, text out."""

import os

# Before numpy loads: nothing here needs BLAS threads, which cost start-up time and memory.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

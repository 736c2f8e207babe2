import os

# These would tie the peers' BLAS to kernels made for another processor. It reads them as it loads.
for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(name, None)

from bench.speed.run import main  # noqa: E402

main()

"""A real Dask cluster of processes, all on loopback."""

from distributed import LocalCluster


def local_cluster(workers, **options):
    # Without a host, Dask opens a socket towards a public address to learn its own.
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        memory_limit=None,
        **options,
    )

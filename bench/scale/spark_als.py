"""Spark's side of `dask_refit als`. It needs only pyspark and NumPy.

A fit of a sample warms the JVM. Given several block counts, one iteration of each chooses one.
"""

import json
import os
import sys
import time
from pathlib import Path

from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession


def main(folder, job):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "OPENBLAS_NUM_THREADS": "1"}
    options = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.local.dir": str(folder),
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.shuffle.compress": "false",
    }
    spark = SparkSession.builder.master(f"local[{job['cores']}]").config(map=options).getOrCreate()
    entries = spark.read.parquet(str(folder / "entries.parquet")).repartition(job["cores"]).cache()
    entries.count()
    netlib = spark._jvm.dev.ludovic.netlib
    for library in netlib.blas.BLAS, netlib.lapack.LAPACK:
        print("Spark uses", library.getInstance().getClass().getSimpleName(), flush=True)

    def fit(data, blocks, iterations):
        als = ALS(implicitPrefs=True, maxIter=iterations, seed=0, **job["als"]).setNumBlocks(blocks)
        start = time.perf_counter()
        model = als.fit(data)
        seconds = time.perf_counter() - start
        return seconds, model

    def trial(blocks):
        seconds, _ = fit(entries, blocks, 1)
        print(f"Spark with {blocks} blocks: {seconds:.1f} s for one iteration", flush=True)
        return seconds

    fit(entries.sample(0.05, seed=0), job["cores"], 1)
    blocks = min(job["blocks"], key=trial) if job["blocks"][1:] else job["blocks"][0]
    seconds, model = fit(entries, blocks, job["iterations"])
    print(f"Spark with {blocks} blocks: {seconds:.1f} s for the fit", flush=True)
    (folder / "seconds").write_text(str(seconds))
    model.userFactors.write.parquet(str(folder / "users"))
    model.itemFactors.write.parquet(str(folder / "items"))
    spark.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))

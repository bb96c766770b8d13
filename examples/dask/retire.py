"""A worker pod's preStop hook: finishes the running tasks, and hands over all results.

On SIGTERM alone, a worker closes at once and its results are lost.
"""

import socket
import time

from distributed import Client


def is_busy(dask_worker):
    return bool(dask_worker.state.executing or dask_worker.state.long_running)


with Client() as client:  # Dask's operator sets DASK_SCHEDULER_ADDRESS.
    # The pod's replacement has the same worker name, so the address tells the two apart.
    here = socket.gethostbyname(socket.gethostname())
    everyone = client.scheduler_info(n_workers=-1)["workers"]
    if workers := [address for address, worker in everyone.items() if worker["host"] == here]:
        # Retirement does not wait for running tasks. The first call only stops new tasks from
        # starting, and the second also moves the results of the tasks that were running.
        client.retire_workers(workers, close_workers=False, remove=False)
        while any(client.run(is_busy, workers=workers).values()):
            time.sleep(0.2)
        client.retire_workers(workers, close_workers=False, remove=True)

"""Dask schedules tasks on workers, and each task does its computation in a subprocess."""

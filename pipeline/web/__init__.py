"""`mvpipe serve`: pages over the stage functions. Only `server` imports without the `web` extra."""

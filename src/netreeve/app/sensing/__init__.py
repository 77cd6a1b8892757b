"""From sockets to findings, in stages that run on one thread, on several, or on several machines."""

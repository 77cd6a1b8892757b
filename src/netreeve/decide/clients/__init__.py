"""The client guard: evidence per client, its judges, the fair throttle and the identity check."""

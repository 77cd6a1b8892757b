"""NATS: messages, leases and logs. JetStream does the agreeing; none of it is ours."""

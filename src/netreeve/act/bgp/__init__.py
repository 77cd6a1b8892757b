"""FlowSpec, blackhole and diversion routes through ExaBGP."""

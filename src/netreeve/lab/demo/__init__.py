"""`netreeve demo`: the real daemon, and a made-up city ISP that speaks to it on loopback."""

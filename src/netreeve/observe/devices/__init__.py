"""What IoT devices send becomes readings."""

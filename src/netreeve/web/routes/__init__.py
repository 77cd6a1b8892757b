"""Each module here has a `router`, mounted behind sign-in. Only operators may use other methods than GET."""

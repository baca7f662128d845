"""Legacy Paddle inference models: reading and writing them without Paddle."""

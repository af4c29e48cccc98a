"""The built-in client: worker processes that send requests and time the replies."""

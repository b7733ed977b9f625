"""The HTTP API. A route parses the request, calls the project and builds the response."""

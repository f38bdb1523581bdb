"""What the command line, the HTTP API and the dashboard do. Results are structs that encode as JSON."""

"""What the tests share: real servers, real processes and sample data."""

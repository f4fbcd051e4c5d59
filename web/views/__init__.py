"""The answers that the dashboard gives: to its page, and to Prometheus."""

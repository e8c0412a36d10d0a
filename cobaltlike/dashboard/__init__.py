"""The dashboard: a read-only web page and Prometheus metrics, kept from the change feeds."""

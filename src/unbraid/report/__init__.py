"""An HTML page about a separation."""

from .page import RoundTrip, write_report

__all__ = ["RoundTrip", "write_report"]

"""Signs that a WAL or a header is older than the pages that it speaks for."""

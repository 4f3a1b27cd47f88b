"""Reading JSON lines, damaged ones too."""

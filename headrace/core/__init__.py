"""What every layer needs: errors, settings, the clock, redaction, the codec and the current step."""

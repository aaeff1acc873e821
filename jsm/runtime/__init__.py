"""The process: its compiled programs, cores, interrupts and file writes."""

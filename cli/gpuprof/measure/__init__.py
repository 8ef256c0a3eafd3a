"""What is measured in a trace: step times, idle time, host time and collectives."""

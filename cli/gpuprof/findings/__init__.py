"""What is wrong with a job, what it costs, and what mending it gains. Each rule has a module."""

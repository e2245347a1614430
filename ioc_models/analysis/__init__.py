"""What takes many fits, or comes before one."""

"""What people see: the terminal, progress, and HTML reports with their blocks and plots."""

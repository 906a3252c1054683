"""A file for each command, which joins the packages below it."""

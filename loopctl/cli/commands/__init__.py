"""One module for each family of commands. Each imports the library only when it runs."""

"""The `etude` command: one file per subcommand, which parses, calls and prints."""

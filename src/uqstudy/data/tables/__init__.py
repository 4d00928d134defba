"""Tables as people save them: reading, parsing, column roles and encoding."""

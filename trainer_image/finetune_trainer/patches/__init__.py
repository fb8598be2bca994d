"""Other libraries' private names, and our changes to their behaviour: one module for each library or topic.

Each patch gives its reason, and its test in tests/trainer/patches/ fails once it is not needed or its name has gone.
Ruff refuses private names everywhere else. A module imports only the libraries that all its users load anyway.
"""

"""The built-in components. They arrive through the same hook as anyone's."""

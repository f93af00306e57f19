"""An architecture in text: JSON or YAML."""

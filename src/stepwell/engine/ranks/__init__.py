"""One run on several devices and machines."""

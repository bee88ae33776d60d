"""Tools and environments: whatever answers the model between its turns."""

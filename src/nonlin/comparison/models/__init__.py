"""The trained models that a comparison hands over, and the file that holds one."""

"""The systems that the two papers compare with, a file each."""

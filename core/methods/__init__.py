"""The methods of prediction, a file each."""
